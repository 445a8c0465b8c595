"""kiln-gen as the driver of a bake: which kernels the bundle gets, when it bakes again, and what it says."""

import os
import pty
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from support import BUILD, KILN_GEN, LIMITS, Arrays, ModelTest, make_model, node, random, reference

ROOT = Path(__file__).parents[2]

# Runs the model `net`, with one input and one output, on the files x and y. It prints the bundle's kernels first.
RUNNER = r"""
#include <stdio.h>
#include "net.h"

static void print_kernel(const kiln_kernel_info *kernel, void *user)
{
    printf("%s\n", kernel->name);
}

int main(void)
{
    static float x[NET_X_COUNT], y[NET_Y_COUNT];
    kiln_model *model = NULL;
    kiln_each_kernel(net_spec.bundle, print_kernel, NULL);
    if (!fread(x, sizeof x, 1, fopen("x", "rb")) || net_open(&model, "baked/net.weights", NULL) || net_run(model, x, y))
        return fputs(kiln_model_error(model), stderr), 1;
    return !fwrite(y, sizeof y, 1, fopen("y", "wb"));
}
"""


@dataclass
class Run:
    y: np.ndarray
    baked: set[str]
    launches: list[str]


def block() -> tuple[onnx.ModelProto, Arrays]:
    """A dense, a depthwise and a pointwise convolution, and a deep linear layer that is worth splitting."""
    inputs = {"x": random(1, 16, 16, 16)}
    nodes = [
        node("Conv", "x dense", "a", pads=[1, 1, 1, 1], name="stem"),
        node("Conv", "a depthwise", "b", pads=[1, 1, 1, 1], group=32, name="spatial"),
        node("Relu", "b", "c"),
        node("Conv", "c pointwise", "d", name="mix"),
        node("Flatten", "d", "e"),
        node("Mul", "e rows", "f"),
        node("MatMul", "f head", "y", name="head"),
    ]
    shapes = {"dense": (32, 16, 3, 3), "depthwise": (32, 1, 3, 3), "pointwise": (32, 32, 1, 1), "head": (8192, 16)}
    weights = {name: random(*shape, scale=0.1) for name, shape in shapes.items()} | {"rows": random(32, 1)}
    return make_model(nodes, inputs, weights=weights), inputs


def relu(*shape: int) -> onnx.ModelProto:
    return make_model([node("Relu", "x", "y", name="only")], {"x": random(*shape)})


class BakeTest(ModelTest):
    def generate(self, *words: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        return self.call(KILN_GEN, *words, "-o", "baked", "--cache", BUILD / "cache", status=status)

    def from_manifest(self, settings: str, *words: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        (self.folder / "manifest.lua").write_text(f"return {{\n{settings}\n}}\n")
        return self.generate("manifest.lua", *words, status=status)

    def text_of(self, name: str) -> str:
        return (self.folder / "baked" / name).read_text()

    def compile(self) -> None:
        (self.folder / "runner.c").write_text(RUNNER)
        sources = ["runner.c", *(self.folder / "baked").glob("*.c"), BUILD / "lib/libkiln.a"]
        self.call("cc", "-Ibaked", f"-I{ROOT}/runtime/include", *sources, "-ldl", "-o", "runner")

    def run_on(self, device: str, x: np.ndarray) -> Run:
        x.tofile(self.folder / "x")
        simulator = {"LD_LIBRARY_PATH": f"{BUILD}/sim", "KILN_SIM_PTX": "baked/kernels", "KILN_SIM_PROFILE": "1"}
        done = self.call("./runner", env=os.environ | simulator | {"KILN_SIM_SM": device})
        launches = re.findall(r"^kiln-sim: (\w+): grid", done.stderr, re.M)
        return Run(np.fromfile(self.folder / "y", np.float32), set(done.stdout.split()), launches)

    def assert_runs(self, device: str, model: onnx.ModelProto, inputs: Arrays) -> Run:
        run = self.run_on(device, inputs["x"])
        self.assert_close({"y": run.y}, {"y": reference(model, inputs)["y"].ravel()}, LIMITS["f16"])
        return run


class Kernels(BakeTest):
    def test_the_bundle_and_the_report_have_just_what_is_launched_and_another_orin_runs_it(self) -> None:
        model, inputs = block()
        self.save(model, "net.onnx")
        summary = self.generate("net.onnx", "--targets", "orin-nano").stdout
        self.compile()
        run = self.assert_runs("orin-nano", model, inputs)
        self.assertEqual(set(run.launches), run.baked)

        _, launches, kernels, kernel_bytes, _, scratch = map(int, summary.split("orin-nano")[1].split()[:6])
        cubins = (self.folder / "baked/kernels/sm_87").glob("*.cubin")
        self.assertEqual((launches, kernels), (len(run.launches), len(run.baked)))
        self.assertEqual(kernel_bytes, sum(cubin.stat().st_size for cubin in cubins))
        self.assertGreater(scratch, 0)
        self.assertRegex(" ".join(run.baked), "separable_f16_")  # it is fused, and runs without its stages' kernels
        self.assertNotRegex(" ".join(run.baked), "depthwise")
        self.assertRegex(self.text_of("net.txt"), r"linear\n(.*\n)? +node head \(MatMul\)\n +on orin-nano: .* splits")
        self.assert_runs("agx-orin", model, inputs)

    def test_assembling_on_demand_chooses_as_assembling_everything_does(self) -> None:
        sizes = [(64, 64), (4096, 64), (4096, 512), (1000, 768), (196, 1536), (8400, 96), (1, 2048)]
        inputs = {f"x{i}": random(rows, 256, dtype=np.float16) for i, (rows, _) in enumerate(sizes)}
        weights = {f"w{i}": random(256, columns, dtype=np.float16) for i, (_, columns) in enumerate(sizes)}
        nodes = [node("MatMul", f"x{i} w{i}", f"y{i}") for i in range(len(sizes))]
        self.save(make_model(nodes, inputs, [each.output[0] for each in nodes], weights), "net.onnx")
        reports, modules = [], []
        for words in ([], ["--keep-variants"]):
            summary = self.generate("net.onnx", "--targets", "orin-nano,agx-orin", *words).stdout
            reports.append(self.text_of("net.txt"))
            modules.append(sum(map(int, re.findall(r"(\d+) modules? assembled, (\d+) from", summary)[0])))
        self.assertEqual(reports[0], reports[1])
        self.assertLess(modules[0], modules[1])

    def test_a_tuning_file_picks_the_kernels(self) -> None:
        model, inputs = block()
        self.save(model, "net.onnx")
        self.from_manifest('targets = "orin-nano", models = "net.onnx"')
        self.assertNotRegex(self.text_of("net.txt"), "conv_depthwise|conv_nhwc_f16_general")
        digest = re.findall(r'templates_digest = "(\w+)"', self.text_of("kiln_bundle.c"))[0]
        (self.folder / "nano.tuning").write_text(
            "kiln-tuning 1\ndevice Jetson Orin Nano (simulated)\nsm 87\nmultiprocessors 8\ntarget sm_87\n"
            f"ptxas 12.6.85\ntemplates {digest}\n"
            "separable.fused.nhwc f16 none n=32 -> separate\n"
            "conv.dense.nhwc f16 none k=144 -> general\n"
            "conv.dense.nhwc f16 none k=9000 -> 128x128\n"
        )
        self.from_manifest('targets = "orin-nano", models = "net.onnx", tuning = "nano.tuning"')
        self.compile()
        run = self.assert_runs("orin-nano", model, inputs)
        self.assertEqual(set(run.launches), run.baked)
        self.assertIn("conv_nhwc_f16_general conv_depthwise", " ".join(run.launches))
        self.assert_runs("agx-orin", model, inputs)

    def test_the_manifests_own_operations_stay_whole_and_the_fallback_serves_a_later_gpu(self) -> None:
        inputs = {"x": random(2048, 512)}
        nodes = [node("MatMul", "x w", "z"), node("Softmax", "z", "y")]
        model = make_model(nodes, inputs, weights={"w": random(512, 512, scale=0.02)})
        self.save(model, "net.onnx")
        own = 'targets = 90, ptx_fallback = true, operations = { { "softmax", precisions = "f32" } }'
        self.from_manifest(own)
        own_kernels = set(os.listdir(self.folder / "baked/kernels/sm_90"))
        self.from_manifest(own + ', models = "net.onnx"')
        self.assertLess(own_kernels, set(os.listdir(self.folder / "baked/kernels/sm_90")))
        self.compile()
        self.assertRegex(self.text_of("net.txt"), "on sm_90: .*wgmma")  # whose PTX no later GPU takes
        self.assert_runs("future", model, inputs)

    def test_no_kernel_asks_a_gpu_that_loads_it_for_more_shared_memory_than_it_has(self) -> None:
        inputs = {"x": random(576, 32)}
        nodes = [node("LayerNormalization", "x gamma", "z"), node("MatMul", "z w", "y")]
        weights = {"gamma": random(32), "w": random(32, 2304)}
        self.save(model := make_model(nodes, inputs, weights=weights, opset=17), "net.onnx")
        self.from_manifest('targets = 80, models = "net.onnx"')  # its tiles would just fill an A100
        self.compile()
        self.assert_runs("rtx-3090", model, inputs)

        inputs = {"x": random(64, 32)}
        self.save(model := make_model(nodes, inputs, weights=weights, opset=17), "net.onnx")
        own = 'operations = { { "norm_linear", activations = "none" } }'
        summary = self.from_manifest(f'targets = "orin-nano", ptx_fallback = true, models = "net.onnx", {own}').stdout
        kernels = dict(re.findall(r"^ +(\w+_87) +\d+ +(\d+)", summary, re.M))
        self.assertEqual(int(kernels["sm_87"]) - int(kernels["compute_87"]), 3)  # the tuned ones of norm_linear
        self.compile()
        self.assert_runs("rtx-5090", model, inputs)

    def test_a_model_that_launches_nothing_amalgamates_as_strict_c(self) -> None:
        inputs = {"x": random(2, 3)}
        model = make_model([node("Identity", "x", "y")], inputs)
        self.save(model, "net.onnx")
        self.generate("net.onnx", "--targets", "orin-nano", "--amalgamate")
        (self.folder / "runner.c").write_text(RUNNER)
        strict = ["-std=c11", "-pedantic", "-Wall", "-Werror"]
        self.call("cc", *strict, "-Ibaked", "runner.c", *(self.folder / "baked").glob("*.c"), "-ldl", "-o", "runner")
        self.assertEqual(self.assert_runs("orin-nano", model, inputs).baked, set())

    def test_a_users_operator_gets_its_own_kernel(self) -> None:
        x = random(5, 40)
        self.save(make_model([node("MishGate", "x x", "y", domain="com.example")], {"x": x}), "net.onnx")
        self.from_manifest(f'targets = 87, templates = "{ROOT}/examples/extend/kernels", models = "net.onnx"')
        self.compile()
        run = self.run_on("orin-nano", x)
        self.assert_close({"y": run.y}, {"y": (x * np.tanh(np.log1p(np.exp(x))) * x).ravel()}, LIMITS["f16"])
        self.assertEqual(set(run.launches), run.baked)


class Driver(BakeTest):
    def test_it_bakes_again_just_when_an_input_changes_and_gives_the_same_bytes(self) -> None:
        model = make_model([node("Add", "x w", "y")], {"x": random(400)}, weights={"w": random(400)})
        onnx.save(model, self.folder / "net.onnx", save_as_external_data=True, location="net.data")

        def bakes(*words: str) -> bool:
            return "is up to date" not in self.generate("net.onnx", "--targets", "87", *words).stdout

        def products() -> dict[str, bytes]:
            return {path.name: path.read_bytes() for path in (self.folder / "baked").glob("*.*")}

        self.assertEqual([bakes(), bakes()], [True, False])
        first = products()
        self.assertEqual([bakes("--precision", "f32"), bakes("--name", "other"), bakes()], [True] * 3)
        self.assertEqual(products(), first)
        random(400).tofile(self.folder / "net.data")
        self.assertEqual([bakes(), bakes()], [True, False])
        self.assertNotEqual(products()["net.weights"], first["net.weights"])
        self.save(relu(400), "net.onnx")
        self.assertTrue(bakes())

    def test_a_terminal_sees_progress_and_a_pipe_does_not(self) -> None:
        self.save(relu(8), "net.onnx")
        screen, terminal = pty.openpty()
        command = [KILN_GEN, "net.onnx", "--targets", "87", "-o", "shown", "--cache", BUILD / "cache"]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        os.close(terminal)
        with open(screen, "rb", buffering=0) as shown:
            self.assertRegex(shown.read(4096), rb"(?s)net: optimising.*1/1 sm_87 .*\r\x1b\[K$")
        self.assertEqual(self.generate("net.onnx", "--targets", "87").stderr, "")

    def test_what_the_runtime_refuses_is_reported_with_its_node(self) -> None:
        self.save(make_model([node("Relu", "x", "y")], {"x": random(1, 3, 8, 8)}), "net.onnx")
        for pixels in ("nv12", "nv12m"):
            frame = f'frames = {{ x = {{ width = 31, height = 15, format = "{pixels}" }} }}'
            self.from_manifest(f'targets = 87, models = {{ "net.onnx", {frame} }}', "--check")
        frame = "frames = { x = { width = 32, height = 32, stddev = { 1, 0, 1 } } }"
        done = self.from_manifest(f'targets = 87, models = {{ "net.onnx", {frame} }}', status=1)
        self.assertRegex(done.stderr, r"^net\.onnx: node 'x' \(frame\): kiln_preprocess: .*stddev")
        self.assertEqual(list((self.folder / "baked").glob("*.c")), [])

    def test_a_users_file_with_the_models_name_is_kept(self) -> None:
        net, baked = self.save(relu(4), "net.onnx"), self.folder / "baked"
        baked.mkdir()
        for name in "net.c", "net.h", "net.txt", "net.weights":
            (baked / name).write_text("mine")
            self.assertIn(f"{name} was not made by kiln-gen", self.bake(net, status=1).stderr)
            self.assertEqual({path.name: path.read_text() for path in baked.glob("[!.]*")}, {name: "mine"})
            (baked / name).unlink()
        self.bake(net, "--keep-tensors")
        (baked / ".stamp").unlink()  # as in a checkout that has only the visible files
        self.bake(net, "--keep-tensors", "--precision", "f32")

    def test_mistakes_in_the_settings_are_named(self) -> None:
        self.save(relu(4), "net.onnx")
        for settings, complaint in {
            '"absent.onnx"': "absent.onnx",
            '{ { name = "net" } }': ":2: a model names its file",
            '{ "net.onnx", "net.onnx" }': "two models are named net",
            '{ "net.onnx", presision = "f32" }': "did you mean 'precision'",
            '{ "net.onnx", precision = "f64" }': "valid: f16, f32, bf16",
            '{ "net.onnx", name = "kiln" }': "write 'model_kiln'",
            '{ "net.onnx", name = "../up" }': "write 'up'",
            '{ "net.onnx", embed_weights = "yes" }': "true or false",
            '{ "net.onnx", shapes = { 4 } }': "shapes go by the names of inputs",
            '{ "net.onnx", shapes = { x = { 4.5 } } }': "the shape of 'x' must be a list of whole numbers",
            '{ "net.onnx", shapes = { ["a b"] = { x = { 4 } } } }': "'a b' names a set of shapes",
            '{ "net.onnx", keep_f32 = "olny" }': "there is no node 'olny'",
            '{ "net.onnx", frames = { x = { width = 8 } } }': "a frame's height must be a whole number",
            '{ "net.onnx", frames = { x = { width = 8, height = 8, mean = { 1, 2, "3" } } } }': "three numbers",
            '{ "net.onnx", frames = { x = { width = 8, height = 8, format = "nv21" } } }': "did you mean 'nv12'",
            '{ "net.onnx", frames = { x = { width = 8, height = 8 } } }': r"the input 'x' is f32\[4\]",
            '{ "net.onnx", frames = { z = { width = 8, height = 8 } } }': "unknown input of net.onnx 'z'",
        }.items():
            with self.subTest(settings):
                self.assertRegex(self.from_manifest(f"models = {settings}", "--check", status=1).stderr, complaint)
        for shape in ("x", "x=4,", "x=-4", "x=99999999999999999999"):
            with self.subTest(shape):
                self.assertRegex(self.generate("net.onnx", "--shape", shape, status=1).stderr, "^kiln-gen: .*shape")
