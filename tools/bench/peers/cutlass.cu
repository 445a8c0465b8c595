// Instantiates the CUTLASS kernel that -DWORK names, through its public templates, for its machine code alone.
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/thread/linear_combination_relu.h>
#include <cutlass/gemm/device/gemm.h>

using namespace cutlass;
using gemm::GemmShape;
using Swizzle = gemm::threadblock::GemmIdentityThreadblockSwizzle<>;

template <class T, int Width> using Relu = epilogue::thread::LinearCombinationRelu<T, Width, float, float>;

template <class Arch, int InstructionDepth, int Stages, int Alignment> struct HalfLinear {
    using Kernel = typename gemm::device::Gemm<half_t, layout::RowMajor, half_t, layout::ColumnMajor, half_t,
                                               layout::RowMajor, float, arch::OpClassTensorOp, Arch,
                                               GemmShape<128, 128, 32>, GemmShape<64, 64, 32>,
                                               GemmShape<16, 8, InstructionDepth>, Relu<half_t, 8>, Swizzle, Stages,
                                               Alignment, Alignment>::GemmKernel;
};

template <class T> struct SingleLinear {
    using Kernel = typename gemm::device::Gemm<T, layout::RowMajor, T, layout::ColumnMajor, T, layout::RowMajor, T,
                                               arch::OpClassSimt, arch::Sm80, GemmShape<128, 128, 8>,
                                               GemmShape<32, 64, 8>, GemmShape<1, 1, 1>, Relu<T, 1>, Swizzle,
                                               3>::GemmKernel;
};

template <class T> struct Convolution {
    using Kernel = typename conv::kernel::DefaultConv2dFprop<
        T, layout::TensorNHWC, T, layout::TensorNHWC, T, layout::TensorNHWC, float, arch::OpClassTensorOp, arch::Sm80,
        GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>, Relu<T, 8>, Swizzle, 3,
        arch::OpMultiplyAdd, conv::IteratorAlgorithm::kOptimized>::Kernel;
};

namespace work {
using linear = HalfLinear<arch::Sm80, 16, 3, 8>;
using pairs = HalfLinear<arch::Sm80, 16, 3, 2>;
using turing = HalfLinear<arch::Sm75, 8, 2, 8>;
using single = SingleLinear<float>;
using convolution = Convolution<half_t>;
} // namespace work

template __global__ void cutlass::Kernel<work::WORK::Kernel>(work::WORK::Kernel::Params);
