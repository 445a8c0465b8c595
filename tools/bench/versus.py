"""Runs `kiln bench`, then times the same layers on the same GPU with PyTorch's libraries and a device copy.

It has been rehearsed on a CPU only, and has never met a GPU.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch
from markdown import table
from pytorch_layers import Call, Layer

# The method of tools/cli/timing.c.
ROUNDS, MOST_CALLS_IN_GRAPH, MOST_REPLAYS = 5, 32, 1000
GRAPH_SECONDS, ROUND_SECONDS, WARM_UP_SECONDS = 1e-3, 2e-3, 0.05

AGREEMENT = 0.01  # the relative distance allowed between two ways' results; a wrong formula gives about 1
SQUARE = "square4096"


@dataclass(frozen=True)
class Result:
    """Times are in seconds, and NaN where there is none."""

    layer: str
    kind: str
    kiln: float
    way: str
    peer: float
    bare: float
    copy: float


def replay(call: Call, calls: int, replays: int, rounds: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    graph.replay()
    times = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) / 1e3 / replays / calls)
    return median(times)


def seconds_of(call: Call, on_gpu: bool) -> float:
    call()  # cuDNN tries its algorithms now
    if not on_gpu:
        return math.nan
    warm = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < warm:
        call()
        torch.cuda.synchronize()
    once = replay(call, 1, 1, 1)
    calls = int(max(1, min(MOST_CALLS_IN_GRAPH, GRAPH_SECONDS / once)))
    return replay(call, calls, int(max(1, min(MOST_REPLAYS, ROUND_SECONDS / once / calls))), ROUNDS)


def working_ways(name: str, layer: Layer, ways: dict[str, Call]) -> dict[str, Call]:
    """Those that the libraries support here. Each must give y's shape, and the same numbers as the first."""
    results = {}
    for way, call in ways.items():
        try:
            results[way] = call().double()
        except RuntimeError as error:
            print(f"versus: {name}: left out {way}: {error}", file=sys.stderr)
    if not results:
        raise SystemExit(f"versus: {name}: PyTorch cannot run it")
    first = next(iter(results.values()))
    for way, y in results.items():
        if y.shape != layer.tensors["y"].shape or not (y - first).norm() <= AGREEMENT * first.norm():
            raise SystemExit(f"versus: {name}: {way} computes something else")
    return {way: ways[way] for way in results}


def time_or_nan(report: dict[str, Any], key: str) -> float:
    return math.nan if report[key] is None else float(report[key])


def copy_seconds(size: int, device: torch.device) -> float:
    """The driver's copy is slow to start, so a kernel that moves the same bytes competes with it."""
    x, on_gpu = torch.rand(size // 4, device=device), device.type == "cuda"
    y = torch.empty_like(x)
    return min(seconds_of(lambda: y.copy_(x), on_gpu), seconds_of(lambda: torch.neg(x, out=y), on_gpu))


def compare(report: dict[str, Any], device: torch.device) -> Result:
    name, layer = report["layer"], Layer(report, device)
    ways = layer.ways()
    times = {way: seconds_of(call, layer.on_gpu) for way, call in working_ways(name, layer, ways.whole).items()}
    best = min(times, key=times.__getitem__)
    bare = min((seconds_of(call, layer.on_gpu) for call in ways.bare), default=math.nan)

    kind = "product" if ways.bare else "attention" if layer.operation == "attention" else "memory"
    copy = math.nan
    if kind == "memory" or report["steps"][0]["class"] == "depthwise":
        moved = sum(tensor["bytes"] for tensor in report["tensors"].values())
        copy = copy_seconds(moved // 2, device)
    return Result(name, kind, time_or_nan(report, "seconds"), best, times[best], bare, copy)


def shown(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.2f}"


def cells(r: Result) -> list[str]:
    figures = (1e6 * r.kiln, 1e6 * r.peer, r.peer / r.kiln, r.bare / r.kiln, r.copy / r.kiln)
    return [r.layer, "-" if math.isnan(r.peer) else r.way, *map(shown, figures)]


def mean_of(ratios: Iterable[float]) -> str:
    logarithms = [math.log(ratio) for ratio in ratios]
    return shown(math.exp(sum(logarithms) / len(logarithms))) if logarithms else "-"


def summary(results: list[Result]) -> str:
    edge = [r for r in results if r.kind == "product" and r.layer != SQUARE]
    square, memory = [r for r in results if r.layer == SQUARE], [r for r in results if r.kind == "memory"]
    rows = [
        ["Batch-1 linear and convolution: best peer", "1.20", mean_of(r.peer / r.kiln for r in edge)],
        ["The same: the peers' bare product", "-", mean_of(r.bare / r.kiln for r in edge)],
        ["4096 x 4096 x 4096: best peer", "0.95", mean_of(r.peer / r.kiln for r in square)],
        ["Memory-bound operations: a copy", "0.90", mean_of(r.copy / r.kiln for r in memory)],
    ]
    return table(["Time over Kiln's", "Aim", "Geometric mean"], rows)


def start_up(opening: dict[str, Any], first: dict[str, Any], device: torch.device) -> str:
    """Both from before the device is opened to the first layer's result; PyTorch's import is left out."""
    started = time.monotonic()
    call = next(iter(Layer(first, device).ways().whole.values()))
    call().cpu()
    seconds = time.monotonic() - started if device.type == "cuda" else math.nan
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    kiln_seconds = time_or_nan(opening, "open_seconds") + time_or_nan(first, "first_call_seconds")
    rows = [
        ["Kiln", shown(1e3 * kiln_seconds), shown(first["resident_bytes"] / 1e6)],
        ["PyTorch", shown(1e3 * seconds), shown(resident / 1e6)],
    ]
    return table([f"First result ({first['layer']})", "ms", "Host MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run PyTorch on the CPU, and show no times")
    parser.add_argument("kiln", help="the kiln program")
    parser.add_argument("layers", help="the list of layers")
    arguments = parser.parse_args()

    command = [arguments.kiln, "bench", "--json", arguments.layers] + ["--rehearse"] * arguments.rehearse
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(done.returncode)
    opening, *reports = map(json.loads, done.stdout.splitlines())

    device = torch.device("cpu" if arguments.rehearse else "cuda")
    print(f"{opening['device']['name']}; PyTorch {torch.__version__} on {device}", end="\n\n")
    print(start_up(opening, reports[0], device), end="\n\n", flush=True)
    torch.backends.cudnn.benchmark = True
    results: list[Result] = []
    try:
        for report in reports:
            results.append(compare(report, device))
    finally:  # an interruption still shows the layers that were done
        heading = ["Layer", "Best peer", "Kiln µs", "Peer µs", "Peer / Kiln", "Bare / Kiln", "Copy / Kiln"]
        print(table(heading, list(map(cells, results))), end="\n\n", flush=True)
    print(summary(results), end="\n\n")
    print(f"{len(results)} layers {'rehearsed; nothing was timed' if arguments.rehearse else 'compared'}")


if __name__ == "__main__":
    main()
