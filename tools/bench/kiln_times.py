"""Kiln's modelled times for a list of layers, from `kiln bench --sim`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import run


@dataclass(frozen=True)
class KilnTime:
    kernels: Sequence[str]
    microseconds: float
    gaps: float  # of those, before its launches
    floor: float
    bound: str  # of its longest launch


def from_launches(launches: Sequence[Mapping[str, Any]]) -> KilnTime:
    return KilnTime(
        kernels=[launch["kernel"] for launch in launches],
        microseconds=1e6 * sum(launch["seconds"] for launch in launches),
        gaps=1e6 * sum(launch["gap_seconds"] for launch in launches),
        floor=1e6 * sum(launch["floor_seconds"] for launch in launches),
        bound=max(launches, key=lambda launch: launch["seconds"])["bound"],
    )


def time_layers(build: Path, device: str, layers: Mapping[str, Sequence[str]]) -> dict[str, KilnTime]:
    """Each layer is a name and the words of a problem. It runs with the variant that the runtime chooses."""
    listing = "".join(f"{name} {' '.join(words)}\n" for name, words in layers.items())
    printed = run([build / "bin/kiln", "bench", "--sim", device, "--chosen", "--json", "/dev/stdin"], listing)
    _heading, *reports = map(json.loads, printed.splitlines())
    return {report["layer"]: from_launches(report["launches"]) for report in reports}
