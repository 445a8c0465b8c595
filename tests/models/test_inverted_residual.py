"""Inverted residual blocks: where the importer runs one as a single kernel, and that the result stays right."""

import numpy as np
import onnx
from support import Arrays, make_model, node, random
from test_bake import BakeTest


def block(
    channels: int = 16, stride: int = 1, window: int = 3, second: str = "Relu", sliced: bool = False
) -> tuple[onnx.ModelProto, Arrays]:
    """It expands threefold, and has a residual if it keeps the image's size. `sliced` takes x from wider pixels."""
    middle = 3 * channels
    inputs = {"x": random(1, channels, 14, 15)}
    shapes = {
        "expand_w": (middle, channels, 1, 1),
        "expand_bias": (middle,),
        "depthwise_w": (middle, 1, window, window),
        "depthwise_bias": (middle,),
        "project_w": (channels, middle, 1, 1),
        "project_bias": (channels,),
    }
    weights = {name: random(*shape, scale=0.2) for name, shape in shapes.items()}
    nodes, x = [], "x"
    if sliced:
        weights |= {"wide_w": random(channels + 3, channels, 1, 1, scale=0.2)}
        weights |= {"start": np.array([3]), "end": np.array([channels + 3]), "axis": np.array([1])}
        nodes, x = [node("Conv", "x wide_w", "wide"), node("Slice", "wide start end axis", "part")], "part"
    geometry = {"pads": [window // 2] * 4, "strides": [stride] * 2, "group": middle}
    nodes += [
        node("Conv", f"{x} expand_w expand_bias", "a", name="expand"),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise_w depthwise_bias", "c", **geometry),
        node(second, "c", "d"),
        node("Conv", "d project_w project_bias", "e"),
        node("Add", f"e {x}", "y") if stride == 1 else node("Identity", "e", "y"),
    ]
    return make_model(nodes, inputs, weights=weights), inputs


class InvertedResidual(BakeTest):
    def test_a_block_is_one_launch_of_a_tuned_kernel_on_both_orins(self) -> None:
        for options in ({}, {"stride": 2}, {"sliced": True}):
            with self.subTest(**options):
                model, inputs = block(**options)
                self.save(model, "net.onnx")
                self.generate("net.onnx", "--targets", "orin-nano,agx-orin")
                self.compile()
                for device in ("orin-nano", "agx-orin"):
                    launches = " ".join(self.assert_runs(device, model, inputs).launches)
                    self.assertEqual(launches.count("inverted_residual_f16_stride"), 1)
                    self.assertNotRegex(launches, "depthwise|separable")

    def test_a_block_that_no_tuned_kernel_takes_stays_apart(self) -> None:
        for options in ({"channels": 12}, {"channels": 104}, {"window": 5}, {"second": "Sigmoid"}):
            with self.subTest(**options):
                self.save(block(**options)[0], "net.onnx")
                self.generate("net.onnx", "--targets", "orin-nano")
                self.assertNotIn("inverted_residual", self.text_of("net.txt"))

    def test_a_block_stays_apart_in_f32_and_where_a_device_lacks_the_kernel_or_has_too_few_tiles(self) -> None:
        self.save(block()[0], "net.onnx")
        for settings in (
            'targets = { "sm_72", "orin-nano" }, models = "net.onnx"',
            'targets = { "orin-nano", "sm_80" }, models = "net.onnx"',
            'targets = "orin-nano", models = { { "net.onnx", precision = "f32" } }',
            'targets = "orin-nano", models = { { "net.onnx", keep_f32 = { "expand" } } }',
        ):
            with self.subTest(settings):
                self.from_manifest(settings)
                self.assertNotIn("inverted_residual", self.text_of("net.txt"))
