"""The settings of mutual TLS."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Union

from . import _abi, _arguments

Path = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True)
class TLS:
    """PEM files, which are read again when they change. `password` is the key's."""

    cert: Path
    key: Path
    ca: Path | Sequence[Path]
    crl: Path | Sequence[Path] = ()
    password: str | None = field(default=None, repr=False)


def _path(path: Path) -> bytes:
    return _arguments.text("a TLS file's path", os.fspath(path))


def _paths(paths: Path | Sequence[Path]) -> Any:
    several = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    return _arguments.array(ctypes.c_char_p, [_path(path) for path in several])


def pointer_to(tls: TLS | str | None) -> Any:
    """A string is MindIO's `tls_info`."""
    if tls is None:
        return None
    if isinstance(tls, str):
        return ctypes.pointer(_abi.Tls(tls_info=_arguments.text("tls", tls)))
    if not isinstance(tls, TLS):
        raise _arguments.wrong_type("tls", "a rankcall.TLS or a str", tls)
    authorities, revocations = _paths(tls.ca), _paths(tls.crl)
    return ctypes.pointer(
        _abi.Tls(
            cert_file=_path(tls.cert),
            key_file=_path(tls.key),
            key_password=_arguments.optional_text("the key's password", tls.password),
            ca_files=authorities,
            ca_file_count=len(authorities),
            crl_files=revocations,
            crl_file_count=len(revocations),
        )
    )
