"""What compare_generate.py and compare_transcribe.py share: running an example, and reporting what was found."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from compare import RELATIVE_L2, Finding, at_most, worst_relative_l2
from safetensors.torch import load_file

INVALID_ARGUMENT = 1

Tensors = dict[str, torch.Tensor]


@dataclass
class Example:
    command: list[str]
    model: Path
    scratch: Path
    is_brief: bool

    def start(self, *arguments: object) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*self.command, *map(str, arguments)], capture_output=True)

    def output(self, *arguments: object) -> str:
        """Raises an error unless the example prints valid UTF-8."""
        result = self.start(*arguments)
        if result.returncode != 0:
            sys.exit(f"{self.command[-1]} failed: {result.stderr.decode()}")
        return result.stdout.decode()

    def run(self, *arguments: object) -> tuple[str, Tensors]:
        saved = self.scratch / "saved.safetensors"
        output = self.output("--save", saved, *arguments)
        return output, {name: tensor.clone() for name, tensor in load_file(saved).items()}

    def refuses(self, what: str, message: str, *arguments: object) -> Finding:
        result = self.start(*arguments)
        said = result.stderr.decode().strip()
        holds = result.returncode == INVALID_ARGUMENT and message in said
        return Finding(f"{what} is refused" + ("" if holds else f" with '{message}', not '{said}'"), holds)


def same(what: str, found: object, expected: object) -> Finding:
    return Finding(what if found == expected else f"{what}: {found!r}, not {expected!r}", found == expected)


def close_logits(what: str, found: torch.Tensor, expected: torch.Tensor) -> Finding:
    return at_most(f"{what}: logits, relative L2", worst_relative_l2(found, expected), RELATIVE_L2["f16"])


def report(description: str, compare: Callable[[Example], Iterator[Finding]]) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", type=Path, required=True, help="the folder of the model's files")
    parser.add_argument("--brief", action="store_true", help="only what CI has time for")
    parser.add_argument("command", nargs="+", help="what starts the example, after --")
    options = parser.parse_args()

    print(f"{Path(options.command[-1]).name} against transformers", flush=True)
    all_hold = True
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for finding in compare(Example(options.command, options.model, Path(scratch), options.brief)):
            print(f"  {'ok    ' if finding.holds else 'FAILED'} {finding.text}", flush=True)
            all_hold &= finding.holds
    return 0 if all_hold else 1
