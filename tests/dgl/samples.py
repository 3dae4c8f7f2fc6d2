"""The tensors that both ends know."""

import torch

TYPES = ["int8", "int16", "int32", "int64", "uint8", "float16", "float32", "float64", "bfloat16"]


def of_every_type():
    tensors = [torch.arange(1, 25).reshape(2, 3, 4).to(getattr(torch, name)) for name in TYPES]
    tensors.insert(3, torch.empty(0, dtype=torch.int64))  # It has no frame, so the later ones shift.
    return [*tensors, torch.arange(3_000_000).reshape(-1, 3)]


def assert_same(tensors, expected):
    assert [(each.dtype, each.shape) for each in tensors] == [(each.dtype, each.shape) for each in expected]
    assert all(map(torch.equal, tensors, expected))
