"""The figures that the kernels are tuned to, each beside what is measured now."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import measure
from machine_code import Kernel, disassemble
from markdown import table
from measure import AGX_ORIN, ORIN_NANO, T4, Device, Row

PEERS = ("CUTLASS", "Triton")
SQUARE = "linear x=4096,4096 w=4096,4096 bias act=relu --variant 128x128"
IMAGE = "conv layout=nhwc x=32,56,56,128 w=128,3,3,128 pad=1,1 bias act=relu --variant 128x128"
EVEN = "linear x=4096,4090 w=4096,4090 bias act=relu --variant pairs"
STREAMING = ("activation", "reduce", "layernorm", "split_heads")


@dataclass(frozen=True)
class HotLoop:
    title: str
    work: str  # names the peers' cubins
    device: Device
    problem: str
    math: str
    math_count: int
    most: int


HOT_LOOPS = (
    HotLoop("f16 linear", "linear", AGX_ORIN, f"{SQUARE} dtype=f16", "HMMA", 64, 128),
    HotLoop("f16 channels-last 3x3 convolution", "convolution", AGX_ORIN, f"{IMAGE} dtype=f16", "HMMA", 64, 170),
    HotLoop("f16 linear", "turing", T4, f"{SQUARE} dtype=f16", "HMMA", 128, 220),
    HotLoop("f32 linear", "single", AGX_ORIN, f"{SQUARE} dtype=f32", "FFMA", 512, 590),
    HotLoop("f16 linear, K even but no multiple of 8", "pairs", AGX_ORIN, f"{EVEN} dtype=f16", "HMMA", 64, 250),
)


def at_most(limit: float, value: float, decimals: int = 0) -> list[str]:
    verdict = "met" if value <= limit else f"**missed** by {value - limit:,.{decimals}f}"
    return [f"{limit:g} or less" if limit else "none", f"{value:,.{decimals}f}", verdict]


def peer_cell(cubin: Path, goal: HotLoop) -> str:
    if not cubin.exists():
        return "not installed"
    (kernel,) = disassemble(cubin).values()
    loop = kernel.hot_loop
    if not loop or loop.math != goal.math:
        return f"no {goal.math}"
    notes = ", spills" * bool(kernel.local_accesses) + ", part of a step" * (not loop.is_whole_step)
    return f"{loop.length_per(goal.math_count):.0f}{notes}"


def hot_loop_row(build: Path, goal: HotLoop, kernel: Kernel) -> list[str]:
    loop, target = kernel.hot_loop, goal.device.target
    if not loop or loop.math != goal.math or not loop.is_whole_step:
        raise SystemExit(f"bench: the hot loop of {goal.title} on {target} is no whole K step of {goal.math}")
    peers = [peer_cell(build / peer / f"{goal.work}.{target[3:]}.cubin", goal) for peer in PEERS]
    title = f"{goal.title}, {target}: per {goal.math_count} {goal.math}"
    return [title, *peers, *at_most(goal.most, loop.length_per(goal.math_count))]


def worst(title: str, limit: float, rows: list[Row], figure: Callable[[Row], float]) -> list[str]:
    row = max(rows, key=figure)
    return [title, *at_most(limit, figure(row), 2), f"worst: {row.layer} on {row.device.name}"]


def useful_share(row: Row) -> float:
    return float(100 * row.plan.step["tile_share"] * row.plan.step["wave_share"])


def sectors_over_least(row: Row) -> float:
    return row.counters.sectors / sum(-(-int(tensor["bytes"]) // 32) for tensor in row.plan.tensors.values())


def loads_over_input(row: Row) -> float:
    return row.counters.loaded_bytes / int(row.plan.tensors["x"]["bytes"])


def is_depthwise_3x3_stride_1(row: Row) -> bool:
    is_strided = any(word.startswith("stride=") for word in row.words)
    return row.plan.step["class"] == "depthwise" and row.plan.tensors["w"]["shape"][1:3] == [3, 3] and not is_strided


def layer_rows(rows: list[Row]) -> Iterator[list[str]]:
    conflicted = [row.layer for row in rows if row.counters.bank_conflicts]
    yield ["Rows with bank conflicts", *at_most(0, len(conflicted)), ", ".join(dict.fromkeys(conflicted))]
    for operation in STREAMING:
        chosen = [row for row in rows if row.plan.operation == operation]
        yield worst(f"`{operation}`: sectors touched over the least possible", 1.05, chosen, sectors_over_least)
    depthwise = list(filter(is_depthwise_3x3_stride_1, rows))
    yield worst("Depthwise 3x3 stride 1: bytes loaded over the input's size", 2, depthwise, loads_over_input)
    for device in (ORIN_NANO, AGX_ORIN):
        gemms = [row for row in rows if row.device == device and row.plan.is_gemm and row.layer != "square4096"]
        mean, least = geometric_mean(map(useful_share, gemms)), min(gemms, key=useful_share)
        yield [
            f"{device.name}: useful share of tiles and waves, geometric mean of {len(gemms)} GEMM layers",
            "75% or more",
            f"{mean:.1f}%",
            "met" if mean >= 75 else f"**missed** by {75 - mean:.1f} points",
            f"least: {least.layer}, {useful_share(least):.0f}%",
        ]
        yield worst(f"{device.name}: their L2 time over the floor (modelled)", 1, gemms, lambda r: r.l2_over_floor)


def tables(build: Path, rows: list[Row]) -> str:
    kernels = {
        goal: measure.machine_code(build, goal.device, measure.explain(build, goal.device, goal.problem.split()))
        for goal in HOT_LOOPS
    }
    loops = [hot_loop_row(build, goal, kernel) for goal, kernel in kernels.items()]
    local = sum(kernel.local_accesses for kernel in {*kernels.values(), *(row.code for row in rows)})
    others = [
        ["Local-memory instructions (spills) in these kernels and the layers'", *at_most(0, local), ""],
        *layer_rows(rows),
        ["Host instructions in a warm `kiln_linear`", *at_most(400, measure.host_instructions(build)), ""],
    ]
    return "\n\n".join(
        [
            table(["Hot-loop instructions", *PEERS, "Target", "Kiln", "Result"], loops),
            table(["Measure", "Target", "Kiln", "Result", "Where"], others),
        ]
    )
