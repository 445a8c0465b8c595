"""Reads a kernel's hot loop and local-memory accesses from nvdisasm's listing."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(@\S+\s+)?(\w+)[^;`]*(?:`\(([^)]+)\))?")
MATH_BY_RANK = ("HGMMA", "HMMA", "FFMA")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_predicated: bool
    target: str | None


@dataclass(frozen=True)
class Loop:
    opcodes: tuple[str, ...]
    math: str

    @property
    def math_count(self) -> int:
        return self.opcodes.count(self.math)

    @property
    def is_whole_step(self) -> bool:
        """A loop without its copies or its barrier would look shorter than the work is."""
        return "BAR" in self.opcodes and not {"LDG", "LDGSTS"}.isdisjoint(self.opcodes)

    def length_per(self, math_count: int) -> float:
        return len(self.opcodes) * math_count / self.math_count


@dataclass(frozen=True)
class Kernel:
    hot_loop: Loop | None
    local_accesses: int


def loops_in(code: list[Instruction], labels: dict[str, int]) -> list[range]:
    ends = {}
    for at, instruction in enumerate(code):
        if instruction.opcode != "BRA" or labels.get(instruction.target or "", at) >= at:
            continue
        # ptxas moves an mbarrier's retries to the kernel's end. The jump back from there closes no loop.
        if instruction.is_predicated or all(before.opcode != "SYNCS" for before in code[max(at - 4, 0) : at]):
            ends[labels[instruction.target or ""]] = at
    return [range(start, end + 1) for start, end in ends.items()]


def hot_loop(code: list[Instruction], labels: dict[str, int]) -> Loop | None:
    """Of the innermost whole steps, or else loops, with the kernel's highest kind of math: the one that does most."""
    spans = loops_in(code, labels)
    for math in MATH_BY_RANK:
        loops = {span: Loop(tuple(code[at].opcode for at in span), math) for span in spans}
        working = [span for span in spans if loops[span].math_count]
        working = [span for span in working if loops[span].is_whole_step] or working
        innermost = [s for s in working if not any(t != s and t[0] in s and t[-1] in s for t in working)]
        if innermost:
            return max((loops[span] for span in innermost), key=lambda loop: (loop.math_count, -len(loop.opcodes)))
    return None


def read_kernel(listing: str) -> Kernel:
    code: list[Instruction] = []
    labels = {}
    for line in listing.splitlines():
        if found := INSTRUCTION.match(line):
            code.append(Instruction(found[2], bool(found[1]), found[3]))
        elif line.endswith(":"):
            labels[line.strip().removesuffix(":")] = len(code)
    return Kernel(hot_loop(code, labels), sum(instruction.opcode in ("LDL", "STL") for instruction in code))


@cache
def disassemble(cubin: Path) -> dict[str, Kernel]:
    done = subprocess.run(["nvdisasm", "--print-code", cubin], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"bench: nvdisasm cannot read {cubin}:\n{done.stderr}")
    _, *parts = re.split(r"^\s*\.section\s+\.text\.([^,\s]+).*$", done.stdout, flags=re.MULTILINE)
    return {name: read_kernel(listing) for name, listing in zip(parts[::2], parts[1::2], strict=True)}
