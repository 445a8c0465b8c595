"""Prints the benchmark's tables that need no GPU. docs/performance.md explains them."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import markdown
import measure
import targets

HEADING = [
    *("Layer", "Device", "Kernel", "Registers", "Occupancy", "Hot loop", "Tiles", "Waves"),
    *("Instructions, k", "Loaded KB", "Stored KB", "Conflicts", "Floor µs (modelled)", "L2 / floor (modelled)"),
]


def cells(row: measure.Row) -> list[str]:
    step, counters, loop = row.plan.step, row.counters, row.code.hot_loop
    if not (row.plan.is_gemm or row.plan.operation == "attention"):
        loop = None  # its sums are unrolled, so the loop that is found would be the epilogue's
    about = "~" if counters.is_sampled else ""
    return [
        row.layer if row.device == measure.DEVICES[0] else "",
        row.device.name,
        step["kernel"].replace("_f16", "") + (f" /{step['splits']}" if step["splits"] > 1 else ""),
        str(step["registers"]),
        f"{step['resident_blocks'] * step['threads'] / row.device.threads_per_sm:.0%}",
        f"{len(loop.opcodes)} / {loop.math_count} {loop.math}" if loop else "-",
        f"{step['tile_share']:.0%}",
        f"{step['wave_share']:.0%}",
        *(f"{about}{n / 1e3:,.0f}" for n in (counters.instructions, counters.loaded_bytes, counters.stored_bytes)),
        f"{about}{counters.bank_conflicts:,.0f}",
        f"{row.floor_seconds * 1e6:,.2f} {'math' if row.math_seconds == row.floor_seconds else 'DRAM'}",
        f"{row.l2_over_floor:.2f}" + (" bound" if row.l2_over_floor > 1 else ""),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that `make bench` builds")
    parser.add_argument("--rewrite", type=Path, metavar="PAGE", help="also replace the tables in this page")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    layers = measure.read_layers(Path(__file__).with_name("layers.txt"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        measured = pool.map(lambda name: measure.measure_layer(build, name, layers[name]), layers)
        rows = [row for layer in measured for row in layer]
    sections = {"layers": markdown.table(HEADING, list(map(cells, rows))), "targets": targets.tables(build, rows)}

    print("Nothing here is timed. ~ marks counters scaled from a launch's first blocks; /N, a depth split N ways.")
    for text in sections.values():
        print(f"\n{text}")
    if arguments.rewrite:
        page = arguments.rewrite.read_text()
        for name, text in sections.items():
            page = markdown.replace_section(page, name, text)
        arguments.rewrite.write_text(page)


if __name__ == "__main__":
    main()
