"""Writes the files beside it with the safetensors library: the same values from PyTorch and from NumPy."""

from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

HERE = Path(__file__).parent
VALUES = [[1, 0, 2], [4, 0, 8]]

TORCH = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
TORCH += " complex64 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"
tensors = {name: torch.tensor(VALUES).to(getattr(torch, name)) for name in TORCH.split()}
tensors["float4_e2m1fn_x2"] = torch.tensor(VALUES, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
tensors |= {"scalar": torch.tensor(7), "empty": torch.zeros(0, 3), 'layer.0/"é"': torch.ones(1)}
safetensors.torch.save_file(tensors, HERE / "torch.safetensors", metadata={"format": "pt"})

NUMPY = "float64 float32 float16 complex64 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"
arrays = {name: np.array(VALUES, dtype=name) for name in NUMPY.split()}
arrays |= {"scalar": np.array(7), "empty": np.zeros((0, 3), "float32")}
safetensors.numpy.save_file(arrays, HERE / "numpy.safetensors")
