"""Compares training states bit for bit."""

import hashlib

import torch


def digest(state):
    return hashlib.sha256(b"".join(_parts(state))).hexdigest()


def _parts(value):
    if isinstance(value, torch.Tensor):
        yield (value.to_local() if hasattr(value, "to_local") else value).detach().numpy().tobytes()
    elif isinstance(value, dict):
        for key in sorted(value, key=repr):
            yield repr(key).encode()
            yield from _parts(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _parts(item)
    else:
        yield repr(value).encode()
