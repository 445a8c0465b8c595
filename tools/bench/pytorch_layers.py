"""Every way that PyTorch has to run a layer of `kiln bench`, and so to reach cuBLAS, cuBLASLt and cuDNN."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Call = Callable[[], Tensor]
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
}
KNOWN_WORDS = {"dtype", "layout", "act", "stride", "pad", "groups", "kind", "axes", "window", "factor", "heads"}


@dataclass
class Ways:
    whole: dict[str, Call]  # each gives the layer's result, with an image's axes in Kiln's order
    bare: list[Call] = field(default_factory=list)  # the product alone: what a peer that fused the rest would cost


class Layer:
    def __init__(self, report: dict[str, Any], device: torch.device) -> None:
        self.operation: str = report["operation"]
        self.words = {key: value for key, _, value in (word.partition("=") for word in report["words"])}
        self.tensors = {name: random_like(tensor, device) for name, tensor in report["tensors"].items()}
        self.activate = ACTIVATIONS[self.words.get("act", "none")]
        self.on_gpu = device.type == "cuda"
        unknown = self.words.keys() - KNOWN_WORDS - self.tensors.keys()
        if unknown or self.operation not in OPERATIONS or self.words.get("layout", "nhwc") != "nhwc":
            raise SystemExit(f"versus: {report['layer']} is no problem that {__file__} knows")

    def numbers(self, key: str, default: str = "") -> list[int]:
        return [int(number) for number in self.words.get(key, default).split(",")]

    def image(self, name: str) -> Tensor:
        """PyTorch's axes over the same channels-last memory."""
        return self.tensors[name].permute(0, 3, 1, 2)

    def finish(self, sums: Tensor, residual: Tensor | None) -> Tensor:
        return self.activate(sums if residual is None else sums.add_(residual))

    def ways(self) -> Ways:
        return OPERATIONS[self.operation](self)


def random_like(tensor: dict[str, Any], device: torch.device) -> Tensor:
    return (2 * torch.rand(tensor["shape"], device=device) - 1).to(DTYPES[tensor["dtype"]])


def in_kiln_order(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)


def through(library: str, call: Call) -> Call:
    def steered() -> Tensor:
        torch.backends.cuda.preferred_blas_library(library)
        return call()

    return steered


def linear(layer: Layer) -> Ways:
    t, act, shape = layer.tensors, layer.words.get("act"), layer.tensors["y"].shape
    x, w, bias = t["x"].flatten(0, -2), t["w"].flatten(1), t.get("bias")
    residual = t["residual"].flatten(0, -2) if "residual" in t else None

    def unfused() -> Tensor:
        return layer.finish(F.linear(x, w, bias), residual).view(shape)

    def product() -> Tensor:
        return F.linear(x, w)

    ways = Ways({"linear": unfused}, [product])
    if layer.on_gpu:
        ways = Ways(
            {"cuBLAS": through("cublas", unfused), "cuBLASLt": through("cublaslt", unfused)},
            [through("cublas", product), through("cublaslt", product)],
        )
    if bias is not None and residual is None and act in ("relu", "gelu"):  # its GELU is the cheaper tanh form
        ways.whole["cuBLASLt fused"] = lambda: torch._addmm_activation(bias, x, w.T, use_gelu=act == "gelu").view(shape)
    return ways


def conv(layer: Layer) -> Ways:
    stride, pad, (groups,) = layer.numbers("stride", "1,1"), layer.numbers("pad", "0,0"), layer.numbers("groups", "1")
    geometry, bias = (stride, pad, [1, 1], groups), layer.tensors.get("bias")
    is_pointwise = layer.tensors["w"].shape[1:3] == (1, 1) and geometry == ([1, 1], [0, 0], [1, 1], 1)
    ways = linear(layer) if is_pointwise else Ways({})

    def add_ways(name: str, memory_format: torch.memory_format) -> None:
        """A network would keep to the faster layout, so no conversion is timed."""
        images = {n: layer.image(n).contiguous(memory_format=memory_format) for n in layer.tensors if n != "bias"}
        x, w, residual = images["x"], images["w"], images.get("residual")
        ways.whole[f"conv2d {name}"] = lambda: in_kiln_order(layer.finish(F.conv2d(x, w, bias, *geometry), residual))
        ways.bare.append(lambda: F.conv2d(x, w, None, *geometry))
        if layer.on_gpu and layer.words.get("act") == "relu":
            ways.whole[f"cuDNN fused {name}"] = lambda: in_kiln_order(
                torch.cudnn_convolution_relu(x, w, bias, *geometry)
                if residual is None
                else torch.cudnn_convolution_add_relu(x, w, residual, 1, bias, *geometry)
            )

    add_ways("nhwc", torch.channels_last)
    add_ways("nchw", torch.contiguous_format)
    return ways


def only(call: Callable[[Layer, dict[str, Tensor]], Tensor]) -> Callable[[Layer], Ways]:
    return lambda layer: Ways({"PyTorch": lambda: call(layer, layer.tensors)})


def layernorm(layer: Layer, t: dict[str, Tensor]) -> Tensor:
    x = t["x"] + t["residual"] if "residual" in t else t["x"]
    return F.layer_norm(x, x.shape[-1:], t["gamma"], t.get("beta"))


def pool(layer: Layer, t: dict[str, Tensor]) -> Tensor:
    window = layer.numbers("window"), layer.numbers("stride", "1,1"), layer.numbers("pad", "0,0")
    return in_kiln_order({"max": F.max_pool2d, "avg": F.avg_pool2d}[layer.words["kind"]](layer.image("x"), *window))


def reduce(layer: Layer, t: dict[str, Tensor]) -> Tensor:
    return {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[layer.words["kind"]](t["x"], layer.numbers("axes"))


def binary(layer: Layer, t: dict[str, Tensor]) -> Tensor:
    return layer.activate({"add": torch.add, "mul": torch.mul}[layer.words["kind"]](t["a"], t["b"]))


def split_heads(layer: Layer, t: dict[str, Tensor]) -> Tensor:
    return t["x"].unflatten(-1, (int(layer.words["heads"]), -1)).transpose(-3, -2).contiguous()


OPERATIONS: dict[str, Callable[[Layer], Ways]] = {
    "linear": linear,
    "conv": conv,
    "attention": only(lambda layer, t: F.scaled_dot_product_attention(t["q"], t["k"], t["v"])),
    "activation": only(lambda layer, t: layer.activate(t["x"])),
    "upsample": only(lambda layer, t: in_kiln_order(F.interpolate(layer.image("x"), t["y"].shape[1:3]))),
    "layernorm": only(layernorm),
    "pool": only(pool),
    "reduce": only(reduce),
    "binary": only(binary),
    "split_heads": only(split_heads),
}
