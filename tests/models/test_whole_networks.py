"""What the importer does for the speed of a whole pass: where it does it, and that the results stay right."""

import json
import re

import numpy as np
import onnx
from support import KILN, Arrays, make_model, node, random
from test_bake import BakeTest
from test_quantized import Builder, QuantizedTest, convolve, dequantize, integers, quantize

POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}


def stem(side: int, channels: int = 16, pools: bool = False, stride: int = 2) -> tuple[onnx.ModelProto, Arrays]:
    inputs = {"x": random(2, 3, 21, 18)}
    nodes = [node("Conv", "x w b", "a", strides=[stride] * 2, pads=[side // 2] * 4), node("Relu", "a", "c")]
    nodes.append(node("MaxPool", "c", "y", **POOL) if pools else node("Identity", "c", "y"))
    weights = {"w": random(channels, 3, side, side, scale=0.2), "b": random(channels)}
    return make_model(nodes, inputs, weights=weights), inputs


def pointwise(names: str, y: str, **attributes) -> onnx.NodeProto:
    return node("Conv", names, y, name=y, **attributes)


class WholeNetworks(BakeTest):
    def operations(self, model: onnx.ModelProto) -> list[str]:
        return [step["operation"] for step in self.steps(model) if step["operation"] not in ("permute", "cast")]

    def test_a_first_layer_is_one_launch_with_its_pool(self):
        for model, inputs in (stem(3), stem(7, 24, pools=True)):
            self.assert_matches(model, inputs)
            self.assertEqual(self.operations(model), ["first_layer"])

    def test_a_first_layer_without_a_tuned_kernel_stays_a_convolution(self):
        for model, _ in (stem(5), stem(7), stem(3, channels=12), stem(3, stride=1)):
            self.assertNotIn("first_layer", self.operations(model))
        self.save(stem(3)[0], "net.onnx")
        self.generate("net.onnx", "--targets", "sm_75,orin-nano")
        self.assertNotIn("first_layer", self.text_of("net.txt"))

    def test_a_first_layer_keeps_its_tuned_kernel_beside_an_odd_part_of_a_concatenation(self):
        inputs = {"x": random(1, 3, 12, 12)}
        nodes = [
            node("Conv", "x w", "a", strides=[2, 2], pads=[1] * 4),
            node("MaxPool", "x", "b", **POOL),
            node("Concat", "a b", "c", axis=1),
            pointwise("c mix", "y"),
        ]
        model = make_model(nodes, inputs, weights={"w": random(16, 3, 3, 3), "mix": random(8, 19, 1, 1)})
        self.assert_matches(model, inputs, precisions=["f16"])
        self.assertIn("first_layer_f16_3x3_16", json.dumps(self.steps(model)))

    def test_a_projection_shortcut_joins_the_last_layer_of_its_block(self):
        inputs = {"x": random(1, 8, 6, 6)}
        shapes = {"w1": (16, 8, 1, 1), "w2": (32, 16, 1, 1), "b2": (32,), "w3": (32, 8, 1, 1), "b3": (32,)}
        for stride, convolutions in ((1, 2), (2, 3)):
            nodes = [
                pointwise("x w1", "a", strides=[stride] * 2),
                node("Relu", "a", "b"),
                pointwise("b w2 b2", "c"),
                pointwise("x w3 b3", "shortcut", strides=[stride] * 2),
                node("Add", "c shortcut", "d"),
                node("Relu", "d", "y"),
            ]
            model = make_model(nodes, inputs, weights={name: random(*shape) for name, shape in shapes.items()})
            self.assert_matches(model, inputs)
            self.assertEqual(self.operations(model).count("conv"), convolutions)

    def test_convolutions_of_one_input_merge_if_their_windows_are_equal(self):
        inputs = {"x": random(1, 8, 6, 6)}
        for side, convolutions in ((3, 1), (2, 2)):
            nodes = [node("Conv", "x w1", "a"), node("Conv", "x w2", "b")]
            nodes += [node("GlobalMaxPool", "a", "y"), node("GlobalMaxPool", "b", "z")]
            model = make_model(nodes, inputs, ["y", "z"], {"w1": random(8, 8, 3, 3), "w2": random(16, 8, side, side)})
            self.assert_matches(model, inputs)
            self.assertEqual(self.operations(model).count("conv"), convolutions)

    def test_y_replaces_a_residual_only_if_nothing_else_reads_that_then_or_later(self):
        inputs = {"x": random(1, 16, 9, 9)}
        weights = {name: random(16, 16, 3, 3, scale=0.1) for name in ("w1", "w2", "w3")}
        for source, last, is_replaced in (("b", "d", True), ("a", "d", False), ("b", "a", False)):
            nodes = [
                node("Conv", "x w1", "a", pads=[1] * 4),
                node("Conv", "a w2", "b", pads=[1] * 4) if source == "b" else node("Identity", "a", "b"),
                node("Conv", f"{source} w3", "c", pads=[1] * 4),
                node("Add", "c a", "d"),
                node("Mul", f"d {last}", "y"),
            ]
            model = make_model(nodes, inputs, weights=weights)
            self.assert_matches(model, inputs)
            self.bake(model)
            residual, y = re.search(r"d->residual, ([^,]*),.*\n.*d->y, ([^,]*),", self.text_of("model.c")).groups()
            self.assertEqual(residual == y, is_replaced)

    def test_a_layer_finds_its_weights_in_l2_on_the_clock(self):
        inputs = {"x": random(16, 256)}
        nodes = [node("MatMul", "x w1", "a"), node("MatMul", "a w2", "y")]
        model = self.save(make_model(nodes, inputs, weights={"w1": random(256, 256), "w2": random(256, 512)}))

        def dram_bytes_of_the_second_layer(*words: str) -> int:
            lines = self.call(KILN, "bench", "--sim", "orin-nano", "--json", model, *words).stdout.splitlines()
            layers = [step for step in map(json.loads, lines) if step.get("operation") == "linear"]
            return sum(launch["dram_bytes"] for launch in layers[1]["launches"])

        self.assertGreaterEqual(dram_bytes_of_the_second_layer("optimise=0"), 256 * 512 * 2)
        self.assertLess(dram_bytes_of_the_second_layer(), 4096)

    def test_an_attention_and_a_norm_prefetch_the_parts_that_a_layer_has_no_time_for(self):
        inputs = {"x": random(1, 1, 16, 32)}
        nodes = [
            node("MatMul", "x w1", "q"),
            node("Transpose", "q", "k", perm=[0, 1, 3, 2]),
            node("MatMul", "q k", "scores"),
            node("Softmax", "scores", "p"),
            node("MatMul", "p q", "a"),
            node("LayerNormalization", "a gamma", "b"),
            node("MatMul", "b w2", "y"),
        ]
        weights = {"w1": random(32, 192), "gamma": random(192), "w2": random(192, 3072, scale=0.1)}
        model = make_model(nodes, inputs, weights=weights, opset=17)
        self.assert_matches(model, inputs)
        lines = self.call(KILN, "bench", "--sim", "orin-nano", "--json", self.save(model)).stdout.splitlines()
        layers = [step for step in map(json.loads, lines) if step.get("operation") == "linear"]
        self.assertLess(sum(launch["dram_bytes"] for launch in layers[1]["launches"]), 192 * 3072 * 2 // 8)

    def test_an_expression_that_widens_for_an_output_has_its_narrow_input_transposed(self):
        inputs = {"x": random(1, 8, 6, 6)}
        nodes = [pointwise("x w", "a"), node("Reshape", "a shape", "b"), node("Softplus", "b", "y")]
        model = make_model(nodes, inputs, weights={"w": random(16, 8, 1, 1), "shape": np.array([1, 16, 36])})
        self.assert_matches(model, inputs)
        self.assertRegex(json.dumps(self.steps(model)[-2]), "permute_b")
        self.assertRegex(self.steps(model)[-1]["operation"], "_[0-9a-f]{12}$")


class QuantizedFirstLayers(QuantizedTest):
    def test_the_quantisation_the_layer_and_the_pool_are_one_exact_launch(self):
        x, w, zero = random(1, 3, 16, 16), integers(16, 3, 7, 7), np.uint8(131)
        graph = Builder(x=x)
        picture, filters = graph.round_trip("x", 2.0**-5, zero), graph.add("DequantizeLinear", "w", w, 2.0**-9)
        result = graph.round_trip(graph.add("Conv", "a", picture, filters, strides=[2, 2], pads=[3] * 4), 2.0**-4, zero)
        graph.add("QuantizeLinear", "y", graph.add("MaxPool", "b", result, **POOL), 2.0**-4, zero)
        right = quantize(
            convolve(dequantize(quantize(x, 2**-5, zero), 2**-5, zero), w / 512)[..., ::2, ::2], 2**-4, zero
        )
        padded = np.pad(right, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
        self.assert_exact(graph, windows[:, :, ::2, ::2].max(axis=(4, 5)).astype(np.uint8))
        self.assert_steps(graph, "first_layer")
