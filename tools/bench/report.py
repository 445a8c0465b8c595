"""Times Kiln, CUTLASS and Triton on the simulator's clock. docs/performance.md gives the method."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import dense
import kiln_times
import markdown
import network_times
from peer_kernels import Cutlass, Triton
from peer_times import PeerTime, time_peers

DEVICES = {"orin-nano": "Orin Nano", "agx-orin": "AGX Orin"}
PEERS = (Cutlass.name, Triton.name)
Layers = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Row:
    layer: str
    kind: str
    device: str
    kiln: kiln_times.KilnTime
    peers: Mapping[str, PeerTime]  # empty unless the layer is dense

    def over(self, peer: str) -> float:
        return self.kiln.microseconds / self.peers[peer].microseconds

    @property
    def over_faster_peer(self) -> float:
        return max(map(self.over, self.peers))


def read_layers() -> Layers:
    lines = (line.partition("#")[0].split() for line in Path(__file__).with_name("layers.txt").read_text().splitlines())
    return {words[0]: words[1:] for words in lines if words}


def kind_of(words: Sequence[str]) -> str:
    layer = dense.parse(words)
    if not layer:
        return {"conv": "Depthwise convolutions", "attention": "Attention"}.get(words[0], "Norms, pooling and moves")
    if words[0] == "linear":
        return "Linear layers"
    return "First layers" if layer.channels == 3 else f"{layer.window}×{layer.window} convolutions"


def measure(arguments: argparse.Namespace) -> list[Row]:
    layers = read_layers()
    dense_layers = {name: layer for name, words in layers.items() if (layer := dense.parse(words))}
    peers = (
        Cutlass(dense_layers.values(), arguments.toolchain / "cutlass", arguments.cache),
        Triton(dense_layers.values(), arguments.toolchain / "triton", arguments.cache),
    )
    simulator = arguments.build / "sim/libcuda.so.1"
    pools = {device: ProcessPoolExecutor(1) for device in DEVICES}
    peer_times = {
        device: pool.submit(time_peers, simulator, device, arguments.cache, peers, dense_layers)
        for device, pool in pools.items()
    }
    kiln = {device: kiln_times.time_layers(arguments.build, device, layers) for device in DEVICES}
    return [
        Row(name, kind_of(words), DEVICES[device], kiln[device][name], peer_times[device].result().get(name, {}))
        for name, words in layers.items()
        for device in DEVICES
    ]


def layer_table(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> Iterator[str]:
        yield from (row.layer, row.device, f"{row.kiln.microseconds:.1f}", f"{row.kiln.floor:.1f}", row.kiln.bound)
        for time in map(row.peers.get, PEERS):
            yield from (f"{time.microseconds:.1f}", str(time.tile)) if time else ("-", "-")
        yield " + ".join(row.kiln.kernels)

    peer_columns = [column for peer in PEERS for column in (peer, "Tile")]
    heading = ["Layer", "Device", "Kiln", "Floor", "Bound", *peer_columns, "Kiln's kernels"]
    return markdown.table(heading, [list(cells(row)) for row in rows])


def summary_row(title: str, rows: Sequence[Row]) -> list[str]:
    def mean(ratios: list[float]) -> str:
        return f"{geometric_mean(ratios):.2f}" if ratios else "-"

    on_devices = [[row for row in rows if row.device == device] for device in DEVICES.values()]
    over_floor = [mean([row.kiln.microseconds / row.kiln.floor for row in some]) for some in on_devices]
    over_peers = [mean([row.over(peer) for row in some if row.peers]) for peer in PEERS for some in on_devices]
    return [title, str(len(on_devices[0])), *over_peers, *over_floor]


def layer_summary(rows: Sequence[Row]) -> str:
    def by_kind(some: Sequence[Row]) -> list[list[str]]:
        kinds = dict.fromkeys(row.kind for row in some)
        return [summary_row(kind, [row for row in some if row.kind == kind]) for kind in kinds]

    def extreme(row: Row) -> str:
        return f"{row.over_faster_peer:.2f} (`{row.layer}` on {row.device})"

    def over_floor_without_gaps(device: str) -> str:
        times = [row.kiln for row in rows if row.device == device]
        return f"{geometric_mean([(time.microseconds - time.gaps) / time.floor for time in times]):.2f} on {device}"

    compared = sorted((row for row in rows if row.peers), key=lambda row: row.over_faster_peer)
    columns = [f"{other}: {device}" for other in (*PEERS, "Floor") for device in DEVICES.values()]
    table = markdown.table(
        ["Kiln's modelled time over", "Layers", *columns],
        [
            *by_kind([row for row in rows if row.peers]),
            summary_row("**All of these**", compared),
            *by_kind([row for row in rows if not row.peers]),
        ],
    )
    return (
        f"{table}\n\nAgainst the faster of the two peers, single layers range from {extreme(compared[0])}\n"
        f"to {extreme(compared[-1])}. Without the gaps before their launches, the times of all the layers over their\n"
        f"floors are {' and '.join(map(over_floor_without_gaps, DEVICES.values()))}."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder that `make bench` builds")
    parser.add_argument("--toolchain", type=Path, required=True, help="the folder that holds cutlass and triton")
    parser.add_argument("--cache", type=Path, required=True, help="the folder that keeps the peers' kernels and times")
    parser.add_argument("--models", type=Path, required=True, help="the folder of the examples' weights")
    parser.add_argument("--picture", type=Path, required=True, help="any picture, for the classifiers")
    parser.add_argument("--rewrite", type=Path, metavar="PAGE", help="also replace the summaries in this page")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    rows = measure(arguments)
    every_layer = arguments.build / "layers.md"
    every_layer.write_text(f"Every time is modelled, and in microseconds.\n\n{layer_table(rows)}\n")
    summaries = {
        "networks": markdown.table(
            ["Network", "Kiln, modelled ms", "TensorRT, published ms", "Kiln's figure is"],
            list(network_times.rows(arguments.build, arguments.models, arguments.picture)),
        ),
        "layers": layer_summary(rows),
    }
    print(*summaries.values(), f"The time of each layer is in {every_layer}.", sep="\n\n")
    if arguments.rewrite:
        for name, text in summaries.items():
            markdown.rewrite_section(arguments.rewrite, name, "make bench-docs", text)


if __name__ == "__main__":
    main()
