#!/usr/bin/env python3
"""Build witness folders: build.py cases|ring_cases|integer_cases OUT_DIR [NAME...]

Needs numpy, ml_dtypes, Triton 3.6.0, and nvcc and ptxas 13.0 on PATH. Triton 3.6 no longer
uses tensor cores on sm_75, so those cases are built by a second run under Triton 3.1.0; each
run skips the other's cases. integer_cases needs CUTLASS 4.3.5's headers on CPATH.
A case is marked "confirmed" only while the digest of its folder
is listed in confirmed.txt, so any change to it clears the mark.
"""

import hashlib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
import ml_dtypes
import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HERE = Path(__file__).resolve().parent
NUMPY = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "s8": np.int8,
    "u8": np.uint8,
    "s16": np.int16,
    "u16": np.uint16,
    "s32": np.int32,
    "u32": np.uint32,
    "s64": np.int64,
    "u64": np.uint64,
}
TRITON = {
    "f16": "fp16",
    "bf16": "bf16",
    "f32": "fp32",
    "f64": "fp64",
    "s8": "i8",
    "u8": "u8",
    "s16": "i16",
    "s32": "i32",
    "u32": "u32",
    "s64": "i64",
}
MAP_TYPE = {"u8": 0, "s8": 0, "s32": 3, "f16": 6, "f32": 7, "f64": 8, "bf16": 9}


def cdiv(a, b):
    return -(-a // b)


def rounded(x, dtype):
    """x rounded to dtype, as float64."""
    return np.asarray(x).astype(NUMPY[dtype]).astype(np.float64)


def padded(x, rows, cols, junk=np.nan):
    """x in the corner of a larger array of junk, so that a missing zero-fill shows."""
    return np.pad(x.astype(np.float64), ((0, rows), (0, cols)), constant_values=junk)


class In:
    def __init__(self, name, dtype, data):
        self.name, self.dtype, self.want = name, dtype, None
        self.data = np.ascontiguousarray(data).astype(NUMPY[dtype])
        self.shape = self.data.shape


class Out:
    """An output; `start` gives the first contents of one that is accumulated into."""

    def __init__(self, name, dtype, want, atol=0, rtol=0, start=None):
        self.name, self.dtype, self.atol, self.rtol = name, dtype, atol, rtol
        self.want = np.ascontiguousarray(want).astype(NUMPY[dtype])
        self.data = None if start is None else np.ascontiguousarray(start).astype(NUMPY[dtype])
        self.shape = self.want.shape
        assert np.isfinite(self.want.astype(np.float64)).all(), name


class Map:
    """A host-side tensor map over the leading `shape` corner of a buffer. Gluon also needs the shared layout."""

    def __init__(self, buffer, block, shape=None, layout=""):
        self.buffer, self.block, self.shape = buffer, list(block), list(shape or buffer.shape)
        self.layout = layout and f",{layout!r}"
        self.strides = [int(np.prod(buffer.shape[i + 1 :])) for i in range(len(block))]


def scalar(kind, value):
    return {"kind": "scalar", "type": kind, "value": value}


def plain_arg(a):
    if isinstance(a, (In, Out)):
        return {"kind": "buffer", "buffer": a.name}
    return scalar("s32" if isinstance(a, int) else "f32", a)


def map_args(a, meta):
    """The expansion done by make_tensordesc_arg and fillTMADescriptor in Triton's launcher."""
    kind = {8: 10, 9: 8, 10: 9}.get(meta["elem_type"], meta["elem_type"])
    assert kind == MAP_TYPE[a.buffer.dtype] and not meta["fp4_padded"], meta
    encode = {
        "kind": "tensormap",
        "buffer": a.buffer.name,
        "data_type": kind,
        "dims": a.shape[::-1],
        "strides": [s * meta["elem_size"] for s in a.strides[:-1]][::-1],
        "box": list(meta["block_size"])[::-1],
        "element_strides": [1] * len(a.shape),
        "interleave": 0,
        "swizzle": meta["swizzle"],
        "l2_promotion": 2,
        "oob_fill": 0,
    }
    return [encode] + [scalar("s32", n) for n in a.shape] + [scalar("s64", s) for s in a.strides]


def from_triton(fn, sm, grid, args, warps=4, stages=3, **consts):
    """Compile as Triton's JIT would: pointers and multiples of 16 are marked divisible."""
    signature, aligned = {}, []
    for i, (name, a) in enumerate(zip(fn.arg_names, args, strict=False)):
        if isinstance(a, Map):
            signature[name] = f"tensordesc<{TRITON[a.buffer.dtype]}{a.block}{a.layout}>"
        elif isinstance(a, (In, Out)):
            signature[name] = "*" + TRITON[a.dtype]
            aligned.append(i)
        else:
            signature[name] = "i32" if isinstance(a, int) else "fp32"
            if isinstance(a, int) and a % 16 == 0:
                aligned.append(i)
    assert fn.arg_names[len(args) :] == list(consts), (fn.arg_names, consts)
    old = triton.__version__.startswith("3.1.")
    if old:
        signature = dict(enumerate(signature.values()))
        attrs = triton.compiler.AttrsDescriptor(divisible_by_16=set(aligned), equal_to_1=set())
    else:
        signature.update({name: "constexpr" for name in consts})
        attrs = {(i,): [["tt.divisibility", 16]] for i in aligned}
    source = ASTSource
    if not old and fn.is_gluon():
        source = importlib.import_module("triton.experimental.gluon._runtime").GluonASTSource
    kernel = triton.compile(
        source(fn, signature, consts, attrs),
        target=GPUTarget("cuda", sm, 32),
        options={"num_warps": warps, "num_stages": stages},
    )
    meta = kernel.metadata
    maps = list(getattr(meta, "tensordesc_meta", None) or [])
    flat = []
    for a in args:
        flat += map_args(a, maps.pop(0)) if isinstance(a, Map) else [plain_arg(a)]
    assert meta.num_ctas == 1 and not maps
    if not old:
        assert meta.global_scratch_size == 0 and meta.profile_scratch_size == 0
        flat += [{"kind": "null"}] * 2
    return dict(
        ptx=kernel.asm["ptx"],
        compiler=f"triton {triton.__version__}",
        entry=meta.name,
        sm=sm,
        grid=grid,
        block=[32 * meta.num_warps],
        shared=meta.shared,
        args=flat,
        buffers=[a.buffer if isinstance(a, Map) else a for a in args],
    )


def from_cuda(source, entry, sm, grid, block, args, shared=0):
    """Compile the one kernel of `source` that sits under #ifdef ENTRY."""
    with tempfile.TemporaryDirectory() as tmp:
        subprocess.run(
            ["nvcc", "-ptx", f"-arch=sm_{sm}", f"-D{entry.upper()}", HERE / source, "-o", f"{tmp}/k.ptx"], check=True
        )
        ptx = Path(tmp, "k.ptx").read_text()
    return dict(
        ptx=ptx,
        compiler="nvcc " + re.search(r", V([\d.]+)", ptx)[1],
        entry=entry,
        sm=sm,
        grid=grid,
        block=block,
        shared=shared,
        args=[plain_arg(a) for a in args],
        buffers=args,
    )


def strip(ptx):
    ptx = re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx, flags=re.S)
    ptx = re.sub(r"\.section\s+\.debug\w*\s*\{.*?\}", "", ptx, flags=re.S)
    drop = re.compile(r"\s*($|\.loc\s|\.file\s|\$L__(tmp|func_begin|func_end)\d+:$)")
    return "".join(line.rstrip() + "\n" for line in ptx.splitlines() if not drop.match(line.rstrip()))


def check(ptx, launch, folder):
    """The launch must agree with the entry's parameter list, and the PTX must assemble."""
    ((entry, params),) = re.findall(r"\.entry\s+(\w+)\s*\((.*?)\)", ptx, flags=re.S)
    assert entry == launch["entry"]
    assert not re.search(r"\bcall\b|\.local\b|\.func\b|/", ptx), "calls, local memory or a path"
    for param, arg in zip(params.split(","), launch["args"], strict=True):
        want = {"buffer": r"\.u64", "null": r"\.u64", "tensormap": r"\.b8 \w+\[128\]"}.get(arg["kind"])
        want = want or {"s32": r"\.[ubs]32", "s64": r"\.[ubs]64", "f32": r"\.[fb]32"}[arg["type"]]
        assert re.search(want, param) and not (arg["kind"] == "scalar" and ".ptr" in param), (param, arg)
    for ntid in re.findall(r"\.(?:reqntid|maxntid)\s+(\d+)", ptx):
        assert int(ntid) == np.prod(launch["block"])
    target = re.search(r"\.target\s+(\w+)", ptx)[1]
    assert target.rstrip("a") == f"sm_{launch['sm']}"
    subprocess.run(["ptxas", f"-arch={target}", folder / "kernel.ptx", "-o", os.devnull], check=True)


def digest(folder):
    sha = hashlib.sha256()
    for f in sorted(folder.iterdir()):
        sha.update(f.name.encode() + re.sub(rb'"confirmed": \w+', b"", f.read_bytes()))
    return sha.hexdigest()[:24]


def dump(launch):
    """JSON with one line for each argument, buffer and output."""

    def value(v):
        if isinstance(v, list) and isinstance(v[0], dict):
            return "[\n" + ",\n".join("    " + json.dumps(x) for x in v) + "\n  ]"
        return json.dumps(v)

    return "{\n" + ",\n".join(f'  "{k}": {value(v)}' for k, v in launch.items()) + "\n}\n"


def write(folder, tier, about, k):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    ptx = strip(k["ptx"])
    (folder / "kernel.ptx").write_text(ptx)
    buffers, outputs = [], []
    for b in k["buffers"]:
        if not isinstance(b, (In, Out)):
            continue
        buffers.append(
            {
                "name": b.name,
                "dtype": b.dtype,
                "shape": list(b.shape),
                "file": None if b.data is None else f"{b.name}.bin",
            }
        )
        if b.data is not None:
            (folder / f"{b.name}.bin").write_bytes(b.data.tobytes())
        if b.want is not None:
            (folder / f"{b.name}.expected.bin").write_bytes(b.want.tobytes())
            outputs.append(
                {
                    "buffer": b.name,
                    "dtype": b.dtype,
                    "expected": f"{b.name}.expected.bin",
                    "atol": b.atol,
                    "rtol": b.rtol,
                }
            )
    launch = {
        "about": about,
        "compiler": k["compiler"],
        "tier": tier,
        "sm": k["sm"],
        "entry": k["entry"],
        "grid": (list(k["grid"]) + [1, 1])[:3],
        "block": (list(k["block"]) + [1, 1])[:3],
        "shared": k["shared"],
        "buffers": buffers,
        "args": k["args"],
        "outputs": outputs,
        "confirmed": False,
    }
    check(ptx, launch, folder)
    (folder / "launch.json").write_text(dump(launch))
    record = HERE / "confirmed.txt"
    launch["confirmed"] = record.exists() and digest(folder) in record.read_text().split()
    (folder / "launch.json").write_text(dump(launch))


def main():
    cases = importlib.import_module(sys.argv[1])
    for name, make in vars(cases).items():
        tier = name.split("_")[0]
        if tier not in ("core", "mma", "hopper") or (sys.argv[3:] and name not in sys.argv[3:]):
            continue
        if ("sm75" in name) != triton.__version__.startswith("3.1."):
            continue
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        write(Path(sys.argv[2], name), tier, make.__doc__, make(rng))
        print(name, flush=True)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    importlib.import_module("build").main()
