"""Compares training states bit for bit."""

import hashlib

import torch


def digest(state):
    return hashlib.sha256(b"".join(_parts(state))).hexdigest()


def _parts(value):
    if isinstance(value, torch.Tensor):
        yield value.detach().numpy().tobytes()
    elif isinstance(value, dict):
        for key in sorted(value, key=repr):
            yield repr(key).encode()
            yield from _parts(value[key])
    else:
        yield repr(value).encode()
