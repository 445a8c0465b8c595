"""Quantised files and packed weights: their results, their steps, the report, and what is refused.

Where ONNX defines the integers, NumPy gives them. Scales are then powers of two, so that every product is exact and
many results are ties.
"""

import re
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from support import Arrays, ModelTest, make_model, node, random

MICROSOFT = "com.microsoft"
PADS = [1, 1, 1, 1]


def integers(*shape: int, dtype: Any = np.int8) -> np.ndarray:
    """They cover the type's range, and often reach both of its ends."""
    limits = np.iinfo(dtype)
    return np.clip(random(*shape, scale=80) + limits.min + 128, limits.min, limits.max).astype(dtype)


def quantize(x: np.ndarray, scale: Any, zero: np.generic) -> np.ndarray:
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + int(zero), limits.min, limits.max).astype(zero.dtype)


def dequantize(x: np.ndarray, scale: Any, zero: Any) -> np.ndarray:
    return (x.astype(np.float64) - zero) * scale


def convolve(x: np.ndarray, w: np.ndarray, groups: int = 1) -> np.ndarray:
    """A convolution of one image under an odd square filter, padded with zeros to keep its size."""
    side = w.shape[-1]
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x[0], [(0, 0), (side // 2,) * 2, (side // 2,) * 2]), (side, side), (1, 2)
    )
    windows, w = windows.reshape(groups, -1, *windows.shape[1:]), w.reshape(groups, -1, *w.shape[1:])
    return np.einsum("gchwij,gocij->gohw", windows, w).reshape(1, -1, *x.shape[2:])


def nibbles(levels: np.ndarray) -> np.ndarray:
    """Two to a byte along the last axis, the low one first."""
    even = np.pad(levels & 15, [(0, 0)] * (levels.ndim - 1) + [(0, levels.shape[-1] % 2)])
    return (even[..., ::2] | even[..., 1::2] << 4).astype(np.uint8)


class Builder:
    """A graph in the making. Each node has the name of its output."""

    def __init__(self, **inputs: np.ndarray) -> None:
        self.inputs, self.nodes, self.weights = inputs, [], {}

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.weights)}"
        self.weights[name] = np.float32(value) if isinstance(value, float) else value
        return name

    def add(self, op: str, name: str, *inputs: Any, **attributes: Any) -> str:
        """Each input is a tensor's name or a constant."""
        self.nodes.append(node(op, [self.name_of(each) for each in inputs], name, name=name, **attributes))
        return name

    def round_trip(self, x: str, scale: float, zero: np.generic) -> str:
        quantized = self.add("QuantizeLinear", f"{x}_q", x, scale, zero)
        return self.add("DequantizeLinear", f"{x}_dq", quantized, scale, zero)

    def model(self, *outputs: str) -> onnx.ModelProto:
        return make_model(self.nodes, self.inputs, outputs, self.weights, opset=21)


class QuantizedTest(ModelTest):
    def assert_exact(self, graph: Builder, right: np.ndarray, *words: str) -> None:
        (found,) = self.run_model(graph.model(), graph.inputs, *words).values()
        np.testing.assert_array_equal(
            found, right.astype(np.float32) if right.dtype.kind == "f" else right, strict=True
        )

    def assert_steps(self, graph: Builder, *operations: str, words: tuple[str, ...] = ()) -> None:
        """Changes of layout are left out, and every expression is called "expression"."""
        found = [
            re.sub(r".*_[0-9a-f]{12}$", "expression", step["operation"]) for step in self.steps(graph.model(), *words)
        ]
        self.assertEqual([each for each in found if each != "permute"], list(operations))

    def report(self, model: onnx.ModelProto, *options: str) -> str:
        self.bake(model, *options)
        return (self.folder / "baked/model.txt").read_text()


class Quantizing(QuantizedTest):
    def test_ties_go_to_even_before_the_zero_point_is_added_and_both_ends_saturate(self):
        x = np.concatenate([np.arange(-300, 300) / 4, [1e30, -1e30, np.inf, -np.inf]]).astype(np.float32)
        for source, zero in (("x", np.uint8(255)), ("x", np.int8(-3)), (x, np.uint8(0))):
            with self.subTest(zero=zero):
                graph = Builder(x=x)
                graph.add("QuantizeLinear", "y", source, 0.5, zero)
                self.assert_exact(graph, quantize(x, 0.5, zero))

    def test_scales_for_ragged_blocks_may_be_an_input(self):
        x, scales = integers(3, 10), np.abs(random(3, 3))
        graph = Builder(x=x, scales=scales)
        graph.add("DequantizeLinear", "y", "x", "scales", axis=1, block_size=4)
        self.assert_exact(graph, x * np.repeat(scales, 4, 1)[:, :10])

    def test_moves_and_max_pooling_stay_in_bytes(self):
        x, zero = integers(1, 16, 6, 6, dtype=np.uint8), np.uint8(7)
        graph = Builder(x=x)
        graph.add("DequantizeLinear", "real", "x", 0.25, zero)
        graph.add("MaxPool", "pooled", "real", kernel_shape=[2, 2], strides=[2, 2])
        graph.add("Resize", "larger", "pooled", "", np.float32([1, 1, 2, 2]))
        graph.add("Concat", "both", "larger", "real", axis=1)
        graph.add("Pad", "padded", "both", np.int64([0, 0, 1, 1, 0, 0, 1, 1]))
        graph.add("QuantizeLinear", "y", "padded", 0.25, zero)
        larger = x.reshape(1, 16, 3, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
        padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
        self.assert_exact(graph, np.pad(np.concatenate([larger, x], 1), padding, constant_values=zero))
        operations = {step["operation"] for step in self.steps(graph.model())}
        self.assertLessEqual(operations, {"pool", "upsample", "copy", "permute"})

    def test_global_average_pooling_between_two_scalings_is_one_step_unless_it_has_few_channels(self):
        for channels, steps in ((40, ["qmean"]), (8, ["expression", "reduce", "expression"])):
            x, zero = integers(2, channels, 2, 3), np.uint8(101)
            graph = Builder(x=x)
            graph.add("GlobalAveragePool", "mean", graph.add("DequantizeLinear", "real", "x", 0.25, np.int8(-7)))
            graph.add("QuantizeLinear", "y", graph.add("Flatten", "flat", "mean"), 0.25, zero)
            self.assert_steps(graph, *steps)
            if steps == ["qmean"]:
                self.assert_exact(graph, quantize(dequantize(x, 0.25, -7).mean((2, 3)), 0.25, zero))


class IntegerLayers(QuantizedTest):
    def test_a_residual_block_is_one_step_for_each_convolution_and_keeps_every_rounding(self):
        x, zero, odd = integers(1, 16, 5, 5), np.int8(-20), np.int8(3)
        w, bias = integers(2, 16, 16, 3, 3), integers(16).astype(np.float32) / 8
        scales = np.float32(2.0 ** -(9 + np.arange(16) % 2))
        graph = Builder(x=x)
        graph.add("DequantizeLinear", "real", "x", 0.25, zero)
        graph.add("Conv", "first", "real", graph.add("DequantizeLinear", "w0", w[0], scales, axis=0), bias, pads=PADS)
        hidden = graph.round_trip(graph.add("Relu", "hidden", graph.round_trip("first", 0.5, odd)), 0.25, zero)
        graph.add("Conv", "second", hidden, graph.add("DequantizeLinear", "w1", w[1], scales, axis=0), pads=PADS)
        graph.add("Relu", "out", graph.add("Add", "sum", graph.round_trip("second", 0.25, odd), "real"))
        graph.add("QuantizeLinear", "y", "out", 0.5, odd)

        def round_trip(values: np.ndarray, scale: float, zero: np.generic) -> np.ndarray:
            return dequantize(quantize(values, scale, zero), scale, zero)

        real, filters = dequantize(x, 0.25, zero), w * scales[:, None, None, None]
        first = round_trip(convolve(real, filters[0]) + bias[:, None, None], 0.5, odd)
        second = round_trip(convolve(round_trip(np.maximum(first, 0), 0.25, zero), filters[1]), 0.25, odd)
        right = quantize(np.maximum(second + real, 0), 0.5, odd)
        self.assert_exact(graph, right)
        self.assert_exact(graph, right, "optimise=0", "precision=f32")
        self.assert_steps(graph, "qconv", "qconv")
        self.assertIn("2 products on integer tensor cores", self.report(graph.model()))

    def test_qlinear_conv_with_unsigned_weights_that_have_zero_points(self):
        x, zero = integers(1, 16, 5, 5, dtype=np.uint8), np.uint8(255)
        w_zero, bias = integers(16, dtype=np.uint8), integers(16).astype(np.int32) * 50
        for groups, verdict in ((2, "on integer tensor cores"), (16, "in integers, without tensor cores")):
            with self.subTest(groups=groups):
                w, graph = integers(16, 16 // groups, 3, 3, dtype=np.uint8), Builder(x=x)
                inputs = "x", 0.5, zero, w, np.full(16, 2**-9, np.float32), w_zero, 4.0, np.uint8(127), bias
                graph.add("QLinearConv", "y", *inputs, group=groups, pads=PADS)
                sums = convolve(dequantize(x, 1, zero), dequantize(w, 1, w_zero[:, None, None, None]), groups)
                self.assert_exact(graph, quantize((sums + bias[:, None, None]) / 1024, 4, np.uint8(127)))
                self.assertIn(f"node y (QLinearConv): {verdict}", self.report(graph.model()))

    def test_onnx_runtimes_own_operators(self):
        x, w, zero = integers(2, 32, dtype=np.uint8), integers(16, 32), np.uint8(120)
        graph, wide, narrow = Builder(x=x), (0.5, zero), (0.125, zero)
        graph.add("QGemm", "a", "x", *narrow, w, 2.0**-7, np.int8(0), "", *wide, transB=1, domain=MICROSOFT)
        graph.add("QLinearLeakyRelu", "b", "a", *wide, *narrow, alpha=0.25, domain=MICROSOFT)
        graph.add("QLinearAdd", "c", "a", *wide, "b", *narrow, *wide, domain=MICROSOFT)
        graph.add("QLinearConcat", "y", *wide, "c", *wide, "x", *narrow, axis=1, domain=MICROSOFT)
        a = dequantize(quantize(dequantize(x, *narrow) @ w.T / 128, *wide), *wide)
        b = dequantize(quantize(np.maximum(a, a / 4), *narrow), *narrow)
        self.assert_exact(graph, quantize(np.concatenate([a + b, dequantize(x, *narrow)], 1), *wide))

    def test_a_first_layer_under_a_pad_reads_the_zero_point_there(self):
        x, w, zero = random(1, 3, 8, 8), integers(16, 3, 3, 3), np.uint8(131)
        graph = Builder(x=x)
        padded = graph.round_trip(graph.add("Pad", "padded", "x", np.int64([0, 0, 1, 1, 0, 0, 1, 1])), 2.0**-5, zero)
        graph.add("Conv", "y", padded, graph.add("DequantizeLinear", "w", w, 2.0**-7), strides=[2, 2])
        right = convolve(dequantize(quantize(x, 2**-5, zero), 2**-5, zero), w / 128)[..., ::2, ::2]
        self.assert_exact(graph, right)
        self.assertNotIn("copy", [step["operation"] for step in self.steps(graph.model())])

    def test_matmul_integer_gives_the_sums_of_the_extremes_over_a_long_depth(self):
        a, b = np.full((3, 4096), -128, np.int8), np.full((4096, 5), -128, np.int8)
        a[1], b[:, 1] = integers(4096), integers(4096)
        graph = Builder(a=a)
        graph.add("MatMulInteger", "y", "a", b, np.int8(127))
        self.assert_exact(graph, (a.astype(np.int32) - 127) @ b)

    def test_a_product_of_two_tensors_takes_the_factor_after_it(self):
        a, b, zero = integers(2, 5, 32, dtype=np.uint8), integers(2, 32, 7, dtype=np.uint8), np.uint8(100)
        graph = Builder(a=a, b=b)
        factors = [graph.add("DequantizeLinear", f"real_{name}", name, 0.125, zero) for name in "ab"]
        graph.add("Mul", "y", graph.add("MatMul", "product", *factors), 0.25)
        self.assert_exact(graph, dequantize(a, 0.125, zero) @ dequantize(b, 0.125, zero) / 4)
        self.assert_steps(graph, "expression", "qmatmul")  # the first makes b signed

    def test_a_batch_norm_joins_a_convolution_that_writes_floats(self):
        graph = Builder(x=random(1, 16, 5, 5))
        w = graph.round_trip(graph.name_of(random(16, 16, 3, 3)), 0.03, np.int8(0))
        graph.add("Conv", "conv", graph.round_trip("x", 0.03, np.int8(0)), w, pads=PADS)
        graph.add("BatchNormalization", "normal", "conv", random(16), random(16), random(16), 1 + random(16) ** 2)
        graph.add("Relu", "y", "normal")
        self.assert_matches(graph.model(), graph.inputs, precisions=["f32"])
        self.assert_steps(graph, "expression", "qconv")

    def test_a_layer_is_reported_although_what_follows_it_cannot_join_it(self):
        x, w, bias = integers(4, 32), integers(32, 16), integers(16).astype(np.float32)
        graph = Builder(x=x)
        factors = graph.add("DequantizeLinear", "real", "x", 0.25), graph.add("DequantizeLinear", "w", w, 2.0**-7)
        graph.add("Add", "y", graph.round_trip(graph.add("MatMul", "product", *factors), 1.0, np.int8(0)), bias)
        self.assert_exact(graph, quantize((x / 4) @ (w / 128), 1, np.int8(0)) + bias)
        self.assertIn("node product (MatMul): on integer tensor cores", self.report(graph.model()))


class DynamicQuantization(QuantizedTest):
    def layers(self, x: np.ndarray, w_scale: float, count: int) -> Builder:
        """As ONNX Runtime's quantize_dynamic writes linear layers that read one input."""
        graph = Builder(x=x)
        graph.nodes.append(node("DynamicQuantizeLinear", "x", "bytes scale zero"))
        for index in range(count):
            sums = graph.add("MatMulInteger", f"sums{index}", "bytes", integers(32, 16), "zero")
            scales = graph.add("Mul", f"scales{index}", "scale", np.abs(random(16, scale=w_scale)))
            graph.add("Mul", f"y{index}", graph.add("Cast", f"real{index}", sums, to=TensorProto.FLOAT), scales)
        return graph

    def test_layers_that_read_one_input_are_one_step_with_their_scales(self):
        graph = self.layers(random(4, 32), 0.01, 2)
        graph.add("Mul", "y", "y0", "y1")
        self.assert_matches(graph.model(), graph.inputs)
        self.assert_steps(graph, "quantize", "qlinear", "expression")

    def test_a_product_of_two_scales_on_the_device_is_not_rounded_to_f16(self):
        graph = Builder(a=random(2, 4, 32, scale=0.01), b=random(2, 32, 8, scale=0.01))
        graph.nodes += [node("DynamicQuantizeLinear", name, f"{name}_q {name}_scale {name}_zero") for name in "ab"]
        graph.add("MatMulIntegerToFloat", "y", "a_q", "b_q", "a_scale", "b_scale", "a_zero", "b_zero", domain=MICROSOFT)
        self.assert_matches(graph.model(), graph.inputs, precisions=["f16"])

    def test_the_operator_that_onnx_runtime_fuses(self):
        graph = Builder(x=random(4, 32))
        inputs = "x", integers(32, 16), np.abs(random(16, scale=0.01)), "", random(16)
        graph.add("DynamicQuantizeMatMul", "y", *inputs, domain=MICROSOFT)
        sums = self.run_model(graph.model(), graph.inputs)["y"]
        scale = np.ptp(graph.inputs["x"]) / np.float32(255)
        zero = np.uint8(np.rint(-graph.inputs["x"].min() / scale))
        real = dequantize(quantize(graph.inputs["x"], scale, zero), scale, zero)
        self.assert_close({"y": sums}, {"y": np.float32(real @ (inputs[1] * inputs[2]) + inputs[4])}, 1e-4)
        self.assert_steps(graph, "quantize", "qlinear")


class PackedWeights(QuantizedTest):
    def n_bits(self, bits: int, block: int, depth: int, zeros: Any = None) -> tuple[Builder, Arrays]:
        """A MatMulNBits with a bias, whose zero points have the dtype `zeros`, and its right output."""
        groups, x, bias = -(-depth // block), random(3, depth), random(24)
        levels = integers(24, groups, block, dtype=np.uint8) >> 8 - bits
        points = integers(24, groups, dtype=np.uint8) >> 8 - bits if zeros else np.full((24, groups), 1 << bits - 1)
        scales, pack = np.abs(random(24, groups, scale=0.5**bits)), nibbles if bits == 4 else np.asarray
        given = "" if zeros is None else pack(points) if zeros == np.uint8 else points.astype(zeros)
        graph, sizes = Builder(x=x), {"K": depth, "N": 24, "bits": bits, "block_size": block}
        graph.add("MatMulNBits", "y", "x", pack(levels), scales, given, "", bias, domain=MICROSOFT, **sizes)
        w = dequantize(levels, scales[..., None], points[..., None]).reshape(24, -1)[:, :depth]
        return graph, {"y": np.float32(x @ w.T + bias)}

    def test_matmul_n_bits_stays_packed(self):
        for bits, block, depth, zeros in ((4, 32, 64, None), (4, 32, 77, np.uint8), (8, 128, 136, np.uint8)):
            with self.subTest(bits=bits, depth=depth):
                graph, right = self.n_bits(bits, block, depth, zeros)
                self.assert_matches(graph.model(), graph.inputs, precisions=["f16"], right=right)
                self.assertIn(f"node y (MatMulNBits): with {bits}-bit weights", self.report(graph.model()))

    def test_what_cannot_stay_packed_is_right_in_floats_and_says_why(self):
        for block, zeros, precision, reason in (
            (16, np.uint8, "f16", "its weights have 4 bits in blocks of 16"),
            (32, np.float32, "f16", "its zero points are floats"),
            (32, None, "f32", "it is computed in f32"),
        ):
            with self.subTest(reason=reason):
                graph, right = self.n_bits(4, block, 64, zeros)
                self.assert_matches(graph.model(), graph.inputs, precisions=[precision], right=right)
                self.assertIn(f"in floats, since {reason}", self.report(graph.model(), "--precision", precision))

    def test_keeping_a_fused_node_in_f32_unpacks_its_layer(self):
        graph, _ = self.n_bits(4, 32, 64)
        graph.add("Relu", "relu", "y")
        self.assertIn("in floats, since it is computed in f32", self.report(graph.model(), "--keep-f32", "relu"))

    def test_dequantised_weights_of_a_float_input_stay_packed(self):
        x, levels = random(3, 77), integers(77, 23)
        for bits, scales, attributes in ((8, random(23), {}), (4, random(3, 23), {"axis": 0, "block_size": 32})):
            with self.subTest(bits=bits):
                graph, w = Builder(x=x), levels >> 8 - bits
                weights = graph.add("DequantizeLinear", "real", "w" if bits == 4 else w, scales, **attributes)
                graph.add("MatMul", "y", "x", weights)
                model = graph.model()
                if bits == 4:
                    packed = nibbles(w.reshape(-1)).tobytes()
                    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, w.shape, packed, raw=True))
                    scales = scales.repeat(32, 0)[:77]
                self.assert_matches(model, graph.inputs, precisions=["f16"], right={"y": np.float32(x @ (w * scales))})
                self.assertIn(f"1 product with {bits}-bit weights", self.report(model))

    def test_a_float_model_is_packed_on_request_and_stores_a_tied_table_once(self):
        table, ids = random(256, 64), np.int64([[3, 255, -2]])
        graph = Builder(ids=ids)
        graph.add("Gather", "rows", graph.add("Identity", "table", table), "ids")
        graph.add("MatMul", "y", "rows", graph.add("Transpose", "w", "table"))
        right = {"y": table[ids] @ table.T}
        self.assert_close(self.run_model(graph.model(), graph.inputs, "weights=int8"), right, 0.03)
        self.assert_steps(graph, "expression", "packed_embedding", "packed_linear", words=("weights=int8",))

        self.save(graph.model())
        manifest = self.folder / "manifest.lua"
        for settings, size in (
            ('weights = "int4"', 256 * (32 + 2 * 2 + 2)),
            ('weights = "int8", group_size = 64, zero_points = false', 256 * (64 + 2)),
        ):
            manifest.write_text(f'return {{ models = {{ {{ "model.onnx", {settings} }} }} }}')
            self.assertIn(f" {size} bytes of weights", self.report(manifest))

    def test_a_tied_table_stays_packed_before_a_norm(self):
        graph = Builder(ids=np.int64([[3, 255, -2]]))
        graph.add("Gather", "rows", graph.add("Identity", "table", random(256, 64)), "ids")
        graph.add("LayerNormalization", "normalised", "rows", random(64))
        graph.add("MatMul", "y", "normalised", graph.add("Transpose", "w", "table"))
        self.assert_steps(graph, "embed_norm", "linear")
        self.assert_steps(graph, "expression", "packed_embedding", "norm", "packed_linear", words=("weights=int8",))

    def test_settings_that_cannot_be_packed_are_refused(self):
        graph = Builder(x=random(2, 32))
        graph.add("MatMul", "y", "x", random(32, 8, scale=1e6))
        self.save(graph.model())
        manifest = self.folder / "manifest.lua"
        for settings, message in (
            ('weights = "int3"', "unknown kind of weights 'int3'"),
            ('weights = "int4", group_size = 48', "group_size is a multiple of 32"),
            ('weights = "int4", precision = "f32"', "packed weights need the precision f16 or bf16"),
            ("zero_points = false", "zero_points goes with weights"),
            ('weights = "int4"', "node 'y' (MatMul): its weights pass the range of f16"),
        ):
            manifest.write_text(f'return {{ models = {{ {{ "model.onnx", {settings} }} }} }}')
            self.assertIn(message, self.bake(manifest, status=1).stderr)


class Report(QuantizedTest):
    def test_each_product_in_floats_has_its_reason(self):
        graph = Builder(x=random(1, 8, 4, 4))
        real, levels = graph.round_trip("x", 0.03, np.int8(0)), integers(8, 8, 1, 1)
        w = graph.add("DequantizeLinear", "w", levels, 0.01)
        by_input = graph.add("DequantizeLinear", "by_input", levels, np.abs(random(8)), axis=1)
        padded = graph.add("Pad", "padded", real, np.int64([0, 0, 1, 1, 0, 0, 1, 1]))
        reasons = {
            graph.add("Conv", "a", "x", w): "its input is not quantised",
            graph.add("Conv", "b", padded, random(8, 8, 1, 1)): "its weights are not quantised",
            graph.add("Conv", "c", real, by_input): "its weights have more than one scale",
            graph.add("ConvTranspose", "d", real, w): "Kiln has no transposed convolution of integers",
            graph.add("Conv", "e", "x", random(8, 8, 1, 1)): "neither factor is quantised",
        }
        self.assert_matches(graph.model(*reasons), graph.inputs, precisions=["f32"])
        report = self.report(graph.model(*reasons), "--precision", "f32")
        for name, reason in reasons.items():
            self.assertRegex(report, rf"node {name} \(\w+\): in floats, since {reason}")

    def test_a_float_model_lists_no_products(self):
        graph = Builder(x=random(2, 32))
        graph.add("MatMul", "y", "x", random(32, 8))
        self.assertNotIn("product", self.report(graph.model()))


class Refusals(QuantizedTest):
    def test_a_malformed_node_is_named_with_its_flaw(self):
        inputs = {"f": random(2, 32), "q": integers(2, 32), "image": integers(1, 4, 3, 3)}
        zero, w, filters = np.int8(0), integers(32, 8), integers(8, 4, 1, 1)
        levels, scales = integers(8, 1, 16, dtype=np.uint8), random(8)
        sizes = {"K": 32, "N": 8, "block_size": 32, "domain": MICROSOFT}
        conv = "image", 1.0, zero, filters, 1.0, zero, 1.0, zero
        for op, given, attributes, flaw in (
            ("QuantizeLinear", ("f", np.ones(5, np.float32)), {}, r"the scale, \[5\], does not fit axis 1"),
            ("QuantizeLinear", ("f", np.int32(2)), {}, "a scale has i32"),
            ("QuantizeLinear", ("q", 1.0), {}, "it quantises f32, f16, bf16 or i32, not i8"),
            ("QuantizeLinear", ("f", 1.0, np.int16(0)), {}, "Kiln quantises only to int8 and uint8"),
            ("QuantizeLinear", ("f", 1.0, zero), {"output_dtype": TensorProto.UINT8}, "its output has u8"),
            ("DequantizeLinear", ("f", 1.0), {}, "it dequantises integers"),
            ("DequantizeLinear", ("q", 1.0, np.uint8(0)), {}, "a zero point must have the type of its tensor"),
            ("DequantizeLinear", ("q", 1.0, np.zeros(3, np.int8)), {}, r"the zero point, \[3\], does not fit"),
            ("DequantizeLinear", ("q", random(32)), {"axis": 2}, "the axis 2 is not among 2 axes"),
            ("DequantizeLinear", ("q", random(2, 3)), {"block_size": 8}, "the scale, .* in blocks of 8"),
            ("DequantizeLinear", ("q", random(2, 4)), {"block_size": -8}, "block_size is -8"),
            ("DynamicQuantizeLinear", ("q",), {}, "it takes floats"),
            ("QLinearConv", (*conv, random(8)), {}, "its bias must have int32"),
            ("QLinearConv", conv[:7], {}, "its input 8 is missing"),
            ("QLinearAdd", ("q", 1.0, zero, "q"), {"domain": MICROSOFT}, "it needs two tensors and three scales"),
            ("MatMulInteger", ("f", w), {}, "its first input has f32"),
            ("MatMulInteger", ("q", w, integers(2)), {}, "Kiln takes one zero point, of the same type"),
            ("MatMulInteger", ("q", w, zero, integers(3)), {}, "Kiln takes one zero point or 8"),
            ("MatMulInteger", ("q", w[:5]), {}, "x, .*, does not fit the weights"),
            ("ConvInteger", ("image", w), {}, "the window, its strides or its padding do not fit"),
            ("MatMulNBits", ("f", levels, scales[:7]), sizes, r"scales is \[7\], and must have 8 rows of 1"),
            ("MatMulNBits", ("f", levels, scales, w[0]), sizes, "zero_points must have uint8 or floats"),
            ("MatMulNBits", ("f", levels, scales, "", np.int32(w[:, 0])), sizes, "Kiln does not take g_idx"),
            ("MatMulNBits", ("f", levels, "f"), sizes, "scales must be known when baking"),
            ("MatMulNBits", ("f", levels, scales), sizes | {"block_size": 24}, "block_size is 24"),
            ("MatMulNBits", ("f", levels, scales), sizes | {"K": 31}, "x, .*, does not fit the weights"),
        ):
            with self.subTest(op=op, flaw=flaw):
                graph = Builder(**inputs)
                graph.add(op, "culprit", *given, **attributes)
                self.assert_refused(graph.model(), inputs, rf"node 'culprit' \({op}\): {flaw}")
