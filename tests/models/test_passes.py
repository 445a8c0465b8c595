"""Each graph must give ONNX Runtime's answer, and must come to the steps that a hand port would have."""

from collections import Counter
from typing import Any

import numpy as np
from support import Arrays, ModelTest, make_model, node, random

LOWEST = np.finfo(np.float32).min


class Builder:
    """Writes a graph as calls: `net.Mul(x, 0.5)`. A string names a value, and anything else is a constant."""

    def __init__(self, **inputs: np.ndarray):
        self.inputs: Arrays = inputs
        self.nodes: list[Any] = []
        self.weights: Arrays = {}

    def __getattr__(self, op: str) -> Any:
        def add(*operands: Any, **attributes: Any) -> str:
            name = f"{op}{len(self.nodes)}"
            self.nodes.append(node(op, [self.named(each) for each in operands], [name], name=name, **attributes))
            return name

        return add

    def named(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        self.weights[f"w{len(self.weights)}"] = array.astype(np.float32) if array.dtype == np.float64 else array
        return f"w{len(self.weights) - 1}"

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.Add(random(outputs), self.MatMul(x, random(inputs, outputs, scale=inputs**-0.5)))

    def batch_norm(self, x: str, channels: int) -> str:
        return self.BatchNormalization(
            x, random(channels), random(channels), random(channels), 1 + random(channels) ** 2
        )

    def heads(self, x: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> str:
        return self.Transpose(self.Reshape(x, [0, 0, -1, 8]), perm=order)


class Passes(ModelTest):
    def check(self, net: Builder, outputs: list[str], precisions: str = "f16", **counts: int) -> None:
        """`counts` gives the number of steps of some operations, and `expression` that of the generated kernels."""
        model = make_model(net.nodes, net.inputs, outputs, net.weights, opset=17)
        self.assert_matches(model, net.inputs, precisions=precisions.split())
        names = [step["operation"] for step in self.steps(model)]
        found = Counter("expression" if name[-12:].isalnum() and name[-13:-12] == "_" else name for name in names)
        self.assertEqual({name: found[name] for name in counts}, counts, names)

    def test_spelt_out_activations_join_their_layers(self) -> None:
        net = Builder(x=random(5, 16))
        forms = [
            lambda x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5),
            lambda x: net.Mul(
                net.Mul(0.5, x),
                net.Add(1.0, net.Tanh(net.Mul(0.7978846, net.Add(x, net.Mul(0.044715, net.Pow(x, 3.0)))))),
            ),
            lambda x: net.Mul(net.Sigmoid(x), x),
            lambda x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0),
            lambda x: net.Min(net.Max(x, 0.0), 6.0),
            lambda x: net.Mul(net.Clip(net.Add(x, 3.0), 0.0, 6.0), 1 / 6),
        ]
        y = "x"
        for form in forms:
            y = form(net.linear(y, 16, 16))
        self.check(net, [y], linear=6, expression=0)

    def test_what_only_resembles_a_pattern_keeps_its_meaning(self) -> None:
        net = Builder(x=random(8, 8), z=random(8, 8))
        centred = net.Sub("x", net.ReduceMean("x", axes=[0]))
        outputs = [
            net.Mul("x", net.Sigmoid("z")),
            net.Mul(net.Mul("x", net.Add(net.Erf(net.Div("x", 1.42)), 1.0)), 0.5),
            net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Mul(centred, centred), axes=[1]), 1e-5))),
            net.Add(net.MatMul("x", random(8, 8)), random(8, 1)),
            net.Mul("z", np.ones((2, 8, 8), np.float32)),
        ]
        self.check(net, outputs, "f32")

    def test_spelt_out_norms_survive_squares_beyond_f16(self) -> None:
        net = Builder(x=random(2, 16, 3, 8, scale=900))

        def layer_norm(x: str, axis: int) -> str:
            centred = net.Sub(x, net.ReduceMean(x, axes=[axis]))
            return net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), axes=[axis]), 1e-5)))

        x = net.Conv("x", random(16, 16, 1, 1, scale=0.25))
        inverse = net.Reciprocal(net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), axes=[-1]), 1e-6)))
        groups = net.InstanceNormalization(net.Reshape(x, [2, 4, -1]), random(4), random(4))
        grouped = net.Add(net.Mul(net.Reshape(groups, [2, 16, 3, 8]), random(16, 1, 1)), random(16, 1, 1))
        outputs = [
            net.Add(net.Mul(layer_norm(x, 1), random(16, 1, 1)), random(16, 1, 1)),
            net.Mul(net.Mul(random(8), x), inverse),
            net.Mul(grouped, net.Sigmoid(grouped)),
        ]
        self.check(net, outputs, norm=2, group_norm=1, reduce=0, expression=0)

    def test_embeddings_and_their_norm_are_one_step_in_any_order_of_the_additions(self) -> None:
        ids = np.array([[0, 4, -1], [-5, 2, 3]])
        net = Builder(ids=ids, types=np.int32(ids % 2), x=random(2, 3, 16))

        def rows(of: str = "ids") -> str:
            return net.Gather(random(5, 16), of)

        sums = [
            net.Add(net.Add(rows(), rows("types")), random(1, 3, 16)),
            net.Add(rows(), net.Add(random(3, 16), net.Add(rows("types"), random(16)))),
            net.Sum(net.linear("x", 16, 16), rows(), rows("types"), rows()),
            net.Add(net.Add(rows(), rows()), net.Add(rows(), rows())),  # the fourth is the addend
            rows(),
        ]
        outputs = [net.LayerNormalization(each, random(16), random(16)) for each in sums]
        self.check(net, outputs, "f32 f16", embed_norm=5, gather=1, norm=0, expression=0)

    def test_embeddings_take_an_id_outside_the_table_as_a_gather_does(self) -> None:
        net = Builder(ids=np.array([5, -6, 1 << 32, 1]))
        net.LayerNormalization(net.Add(net.Gather(random(5, 16), "ids"), random(4, 16)), random(16))
        model = make_model(net.nodes, net.inputs, weights=net.weights)
        self.assertEqual(self.steps(model)[0]["operation"], "embed_norm")
        self.assert_matches(
            model, net.inputs, precisions=["f16"], right=self.run_model(model, net.inputs, "optimise=0")
        )

    def test_embeddings_stay_apart_if_others_need_them_or_they_are_no_rows_of_a_constant(self) -> None:
        net = Builder(ids=np.array([[0, 4, 1], [3, 2, 3]]), table=random(5, 16))
        needed = net.Add(net.Gather(random(5, 16), "ids"), random(3, 16))
        sums = [
            needed,
            net.Gather("table", "ids"),
            net.Gather(random(16, 5), "ids", axis=1),
            net.Add(net.Gather(random(5, 16), "ids"), random(2, 1, 16)),
        ]
        outputs = [net.LayerNormalization(each, random(size)) for each, size in zip(sums, (16, 16, 3, 16), strict=True)]
        self.check(net, [needed, *outputs], embed_norm=0, gather=4)

    def test_a_norm_joins_the_layer_after_it_where_their_tiles_fill_the_device(self) -> None:
        net = Builder(x=random(128, 32))

        def block(x: str, middle: int, adds_normed: bool) -> str:
            normed = net.LayerNormalization(x, random(32), random(32))
            y = net.linear(net.Relu(net.linear(normed, 32, middle)), middle, 32)
            return net.Add(y, normed if adds_normed else x)

        y = block(block(block(net.linear("x", 32, 32), 1536, True), 1152, False), 64, True)
        model = make_model(net.nodes, net.inputs, [y], net.weights, opset=17)
        self.assert_matches(model, net.inputs, precisions=["f16"])
        for device, joined in (("orin-nano", 2), ("agx-orin", 2), ("h100", 0), ("t4", 0)):
            found = Counter(step["operation"] for step in self.steps(model, "--sim", device))
            self.assertEqual((found["norm_linear"], found["norm"]), (joined, 3 - joined), device)

    def test_a_norm_stays_apart_if_its_gamma_lies_beside_the_result_of_the_layer(self) -> None:
        net = Builder(x=random(128, 32), z=random(128, 32))
        z = net.Tanh("z")
        y = net.linear(net.LayerNormalization(net.linear("x", 32, 32), net.Gather(z, np.array(3))), 32, 1536)
        self.check(net, [net.Concat(z, y, axis=1)], norm=1, norm_linear=0)

    def test_a_last_norm_writes_the_f32_output_itself(self) -> None:
        net = Builder(x=random(5, 16))
        y = net.LayerNormalization(net.linear("x", 16, 24), random(24), random(24))
        self.check(net, [y], "f16 bf16", norm=1, cast=1)  # which is that of x

    def test_an_encoder_layer_with_a_sequence_that_is_all_padding(self) -> None:
        net = Builder(x=random(3, 5, 16), keep=(np.arange(5) < np.array([[5], [2], [0]])).astype(np.int64))
        mask = net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze("keep", [1, 2]), to=1)), LOWEST)
        q, k, v = (net.linear("x", 16, 16) for _ in range(3))
        scores = net.Add(net.Div(net.MatMul(net.heads(q), net.heads(k, (0, 2, 3, 1))), 8**0.5), mask)
        mixed = net.Reshape(net.Transpose(net.MatMul(net.Softmax(scores), net.heads(v)), perm=[0, 2, 1, 3]), [3, 5, 16])
        y = net.LayerNormalization(net.Add(net.linear(mixed, 16, 16), "x"), random(16), random(16))
        self.check(net, [y], "f32 f16 bf16", linear=2, attention=1, norm=1, permute=0, matmul=0, reduce=0)

    def test_attention_as_other_exporters_write_it(self) -> None:
        net = Builder(q=random(2, 4, 6, 8), k=random(2, 2, 6, 8), v=random(2, 2, 6, 8), hide=random(2, 1, 6, 6) > 0)
        net.inputs["hide"][0, 0, 1] = True
        k, v = (net.Reshape(net.Expand(net.Unsqueeze(x, [2]), [2, 2, 2, 6, 8]), [2, 4, 6, 8]) for x in "kv")

        def scores(factor: float) -> str:
            return net.MatMul(net.Mul("q", factor), net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), factor))

        causal = net.Softmax(net.Add(scores(0.5), np.triu(np.full((6, 6), -np.inf), 1)))
        filled = net.Softmax(net.Mul(net.Where("hide", -1e9, net.Add(scores(0.6), random(4, 6, 6))), 0.5))
        guarded = net.Softmax(net.Add(scores(0.7), net.Where("hide", -np.inf, 0.0)))
        flat = net.Softmax(net.Reshape(net.Add(scores(0.4), random(2, 1, 1, 6)), [8, 6, 6]))
        outputs = [
            net.MatMul(causal, v),
            net.MatMul(net.Transpose(v, perm=[0, 1, 3, 2]), net.Transpose(filled, perm=[0, 1, 3, 2])),
            net.MatMul(net.Where(net.IsNaN(guarded), 0.0, guarded), v),
            net.MatMul(flat, net.Reshape(v, [8, 6, 8])),
        ]
        self.check(net, outputs, attention=4, matmul=0)

    def test_convolutions_take_in_pads_batch_norms_and_residuals(self) -> None:
        net = Builder(x=random(1, 8, 6, 6))
        first = net.Conv(net.Pad("x", [0, 0, 1, 0, 0, 0, 1, 2]), random(8, 8, 3, 3, scale=0.1))
        first = net.Relu(net.batch_norm(first, 8))
        second = net.LeakyRelu(net.Conv(first, random(8, 8, 1, 1, scale=0.3)), alpha=0.2)
        third = net.ConvTranspose(net.Add(second, first), random(8, 4, 1, 1, scale=0.5), group=2)
        y = net.Relu(net.Add(first, net.batch_norm(third, 8)))
        y = net.MaxPool(net.Pad(y, [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3], strides=[2, 2])
        self.check(net, [y], conv=2, conv_transpose=1, pool=1, expression=0, fill=0)

    def test_values_that_others_need_are_kept(self) -> None:
        net = Builder(x=random(4, 16))
        first = net.linear("x", 16, 16)
        shared = net.Exp(net.Mul(first, 0.25))
        y = total = net.Add(net.Relu(first), shared)
        for index in range(9):  # more tensors than one expression takes
            y = net.Add(net.Abs(y), random(4, 16) / (index + 1))
        self.check(net, [first, shared, total, y], "f32", linear=1, expression=4)

    def test_moves_that_cancel_launch_nothing(self) -> None:
        net = Builder(x=random(2, 3, 4, 6))
        y = net.Transpose(net.Reshape(net.Transpose(net.Tanh("x"), perm=[0, 2, 3, 1]), [2, 24, 3]), perm=[0, 2, 1])
        y = net.Add(net.Mul(net.Reshape(y, [2, 3, 4, 6]), 1.0), net.Tanh("x"))
        crossed = net.Transpose(net.Reshape(net.Transpose("x", perm=[1, 0, 3, 2]), [3, 4, 3, 4]), perm=[3, 1, 0, 2])
        self.check(net, [y], "f32", expression=1, permute=0, copy=0)
        self.check(net, [net.Slice(net.Slice(crossed, [3], [0], [1], [-1]), [0], [3], [1], [2])], "f32")
