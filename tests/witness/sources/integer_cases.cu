// Witnesses for integer products. CuTe decides which lane holds which element, so the layouts are NVIDIA's own.
#include <cute/tensor.hpp>
#include <cutlass/numeric_conversion.h>
#define KERNEL extern "C" __global__ void

// c[32][16] = a[32][64] * transpose(b[16][64]), by one warp.
template <class Atom, class A> __device__ void product(const A *a, const int8_t *b, int *c) {
  using namespace cute;
  auto whole_a = make_tensor(make_gmem_ptr(a), Layout<Shape<_32, _64>, Stride<_64, _1>>{});
  auto whole_b = make_tensor(make_gmem_ptr(b), Layout<Shape<_16, _64>, Stride<_64, _1>>{});
  auto whole_c = make_tensor(make_gmem_ptr(c), Layout<Shape<_32, _16>, Stride<_16, _1>>{});
  auto mma = make_tiled_mma(Atom{});
  auto lane = mma.get_slice(threadIdx.x);
  auto own_a = lane.partition_fragment_A(whole_a);
  auto own_b = lane.partition_fragment_B(whole_b);
  auto own_c = lane.partition_fragment_C(whole_c);
  copy(lane.partition_A(whole_a), own_a);
  copy(lane.partition_B(whole_b), own_b);
  clear(own_c);
  gemm(mma, own_a, own_b, own_c);
  copy(own_c, lane.partition_C(whole_c));
}

#ifdef UNSIGNED_BY_SIGNED
KERNEL unsigned_by_signed(const uint8_t *a, const int8_t *b, int *c) {
  product<cute::SM80_16x8x32_S32U8S8S32_TN>(a, b, c);
}
#endif

#ifdef TURING_BYTES
KERNEL turing_bytes(const int8_t *a, const int8_t *b, int *c) {
  product<cute::SM75_8x8x16_S32S8S8S32_TN>(a, b, c);
}
#endif

#ifdef DOT_AND_PACK
KERNEL dot_and_pack(const int *a, const int *b, const cutlass::Array<int, 4> *wide, int *dots,
                    cutlass::Array<uint8_t, 4> *bytes) {
  int i = threadIdx.x;
  dots[i] = __dp4a(a[i], b[i], i);
  bytes[i] = cutlass::NumericArrayConverter<uint8_t, int, 4>::convert(wide[i]);
}
#endif
