"""What can be measured without a GPU, from the programs in one build folder."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

from machine_code import Kernel, disassemble

SAMPLED_MULTIPLY_ADDS = 40e6  # the simulator runs only as many blocks as do about this much, and at least one
L2_BYTES_PER_CYCLE = 64  # for each multiprocessor, as the cost rule assumes


@dataclass(frozen=True)
class Device:
    """Nominal figures. `model` is the simulator's name for it."""

    name: str
    model: str
    target: str
    threads_per_sm: int
    multiply_adds_per_cycle: int  # of one multiprocessor's tensor cores, in f16
    flops: float
    bytes_per_second: float

    @property
    def l2_bytes_per_second(self) -> float:
        return L2_BYTES_PER_CYCLE * self.flops / (2 * self.multiply_adds_per_cycle)


ORIN_NANO = Device("Orin Nano", "orin-nano", "sm_87", 1536, 1024, 17e12, 102e9)
AGX_ORIN = Device("AGX Orin", "agx-orin", "sm_87", 1536, 1024, 43e12, 204.8e9)
T4 = Device("T4", "t4", "sm_75", 1024, 512, 65e12, 320e9)
H100 = Device("H100", "h100", "sm_90", 2048, 2048, 989e12, 3350e9)
DEVICES = (ORIN_NANO, AGX_ORIN, T4, H100)


@dataclass(frozen=True)
class Counters:
    instructions: float
    loaded_bytes: float
    stored_bytes: float
    sectors: float
    bank_conflicts: float
    is_sampled: bool


@dataclass(frozen=True)
class Plan:
    """The answer of `kiln explain --json` for a problem of one step."""

    operation: str
    tensors: dict[str, Any]
    step: dict[str, Any]

    @property
    def bytes(self) -> int:
        return sum(tensor["bytes"] for tensor in self.tensors.values())

    @property
    def is_gemm(self) -> bool:
        return self.operation in ("linear", "conv") and self.step["class"] != "depthwise"

    @property
    def multiply_adds(self) -> int:
        outputs: int = prod(self.tensors["y"]["shape"])
        if self.operation == "attention":
            return 2 * outputs * int(self.tensors["k"]["shape"][2])
        return outputs * int(prod(self.tensors["w"]["shape"][1:])) if "w" in self.tensors else 0


@dataclass(frozen=True)
class Row:
    layer: str
    words: Sequence[str]
    device: Device
    plan: Plan
    code: Kernel
    counters: Counters

    @property
    def math_seconds(self) -> float:
        return 2 * self.plan.multiply_adds / self.device.flops

    @property
    def floor_seconds(self) -> float:
        return max(self.math_seconds, self.plan.bytes / self.device.bytes_per_second)

    @property
    def l2_over_floor(self) -> float:
        moved = self.counters.loaded_bytes + self.counters.stored_bytes
        return moved / self.device.l2_bytes_per_second / self.floor_seconds


def run(command: Sequence[str | Path], stdin: str = "", **environment: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=stdin, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"bench: {' '.join(map(str, command))} failed:\n{stdin}\n{done.stderr}")
    return done


def read_layers(path: Path) -> dict[str, list[str]]:
    lines = (line.partition("#")[0].split() for line in path.read_text().splitlines())
    return {words[0]: words[1:] for words in lines if words}


def explain(build: Path, device: Device, words: Sequence[str]) -> Plan:
    answer = json.loads(run([build / "bin/kiln", "explain", "--json", "--sim", device.model, *words]).stdout)
    (step,) = answer["steps"]
    return Plan(answer["operation"], answer["tensors"], step)


@cache
def cubins(build: Path, target: str) -> dict[str, Path]:
    """The file that holds each kernel."""
    return {
        name: ptx.with_suffix(".cubin")
        for ptx in (build / "kernels" / target).glob("*.ptx")
        for name in re.findall(r"\.entry (\w+)", ptx.read_text())
    }


def machine_code(build: Path, device: Device, plan: Plan) -> Kernel:
    name = plan.step["kernel"]
    return disassemble(cubins(build, device.target)[name])[name]


def count(build: Path, device: Device, words: Sequence[str], plan: Plan) -> Counters:
    """The counters of all of a layer's launches. A launch of which only some blocks ran is scaled to its grid."""
    blocks = plan.step["blocks"] * plan.step["splits"]
    most = max(1, int(blocks * SAMPLED_MULTIPLY_ADDS / plan.multiply_adds)) if plan.multiply_adds else blocks
    command = [str(build / "bin/kiln"), "bench", "--profile", "--sim", device.model, "/dev/stdin"]
    printed = run(command, " ".join(["layer", *words]), KILN_SIM_BLOCKS=f"0-{most - 1}", KILN_SIM_THREADS="1").stderr
    launches = re.findall(
        r"grid (\d+)x(\d+)x1.*?warp instructions +(\d+).*?global loads +\d+ +(\d+) bytes in (\d+) sectors"
        r".*?global stores +\d+ +(\d+) bytes in (\d+) sectors.*?(\d+) bank conflicts",
        printed,
        re.DOTALL,
    )
    if len(launches) != (2 if plan.step["splits"] > 1 else 1):
        raise SystemExit(f"bench: cannot read the simulator's counters:\n{printed}")
    scaled = [[int(n) * max(1, int(x) * int(y) / most) for n in counts] for x, y, *counts in launches]
    instructions, loaded, load_sectors, stored, store_sectors, conflicts = map(sum, zip(*scaled, strict=True))
    is_sampled = any(int(x) * int(y) > most for x, y, *_ in launches)
    return Counters(instructions, loaded, stored, load_sectors + store_sectors, conflicts, is_sampled)


def measure_layer(build: Path, layer: str, words: Sequence[str]) -> list[Row]:
    rows = []
    counted: dict[tuple[str, str, int], Counters] = {}  # the two Orins often run the same launch
    for device in DEVICES:
        plan = explain(build, device, words)
        launch = (device.target, plan.step["kernel"], plan.step["splits"])
        if launch not in counted:
            counted[launch] = count(build, device, words, plan)
        rows.append(Row(layer, words, device, plan, machine_code(build, device, plan), counted[launch]))
    return rows


def host_instructions(build: Path) -> float:
    """Instructions in a warm kiln_linear and all that it calls, less those below its calls into the driver."""
    with tempfile.NamedTemporaryFile("r") as profile:
        options = ["--toggle-collect=kiln_linear", "--compress-strings=no", f"--callgrind-out-file={profile.name}"]
        run(
            ["valgrind", "--tool=callgrind", *options, build / "bin/warm-call"],
            LD_BIND_NOW="1",
            LD_LIBRARY_PATH=str(build / "sim"),
            KILN_SIM_SM=ORIN_NANO.model,
            KILN_SIM_PTX=str(build / "kernels"),
            KILN_SIM_THREADS="1",
            KILN_SIM_BLOCKS=f"{2**40}-{2**40}",  # no block runs
        )
        lines = iter(profile.read().splitlines())
    calls = instructions = 0
    named: dict[str, str] = {}
    for line in lines:
        key, _, value = line.partition("=")
        named[key] = value
        if key == "calls":
            cost = sum(map(int, next(lines).split()[1:2]))
            if named["cfn"] == "kiln_linear":
                calls += int(value.split()[0])
                instructions += cost
            elif "libcuda" in named.get("cob", "") and named["ob"].endswith("warm-call"):
                instructions -= cost
            named.pop("cob", None)  # it holds for one call
    return instructions / calls
