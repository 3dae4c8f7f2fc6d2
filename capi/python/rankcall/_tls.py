"""The settings of mutual TLS."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Union

from . import _abi, _arguments, _library

Path = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True)
class TLS:
    """PEM files, which are read again when they change. `key_pem` is a key's text, in place of `key_file`."""

    cert_file: Path
    key_file: Path | None
    ca_files: Path | Sequence[Path]
    crl_files: Path | Sequence[Path] = ()
    key_password: str | None = field(default=None, repr=False)
    key_pem: str | None = field(default=None, repr=False)


def self_signed() -> tuple[str, str]:
    """Returns a new key and its certificate, in PEM."""
    key, certificate = (ctypes.create_string_buffer(_abi.TLS_PEM_CAPACITY) for _ in range(2))
    _library.invoke("tls_self_signed", key, certificate, _abi.TLS_PEM_CAPACITY)
    return key.value.decode(), certificate.value.decode()


def _path(path: Any) -> bytes:
    return _arguments.text("a TLS file's path", os.fspath(path))


def _paths(paths: Path | Sequence[Path]) -> Any:
    several = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    return _arguments.array(ctypes.c_char_p, [_path(path) for path in several])


def pointer_to(tls: TLS | str | None) -> Any:
    """Returns a pointer to a rankcall_tls, or None. A string is taken as MindIO's `tls_info`."""
    if tls is None:
        return None
    if isinstance(tls, str):
        return ctypes.pointer(_abi.Tls(tls_info=_arguments.text("tls", tls)))
    if not isinstance(tls, TLS):
        raise _arguments.wrong_type("tls", "a rankcall.TLS or a str", tls)
    authorities, revocations = _paths(tls.ca_files), _paths(tls.crl_files)
    return ctypes.pointer(
        _abi.Tls(
            cert_file=_path(tls.cert_file),
            key_file=None if tls.key_pem and tls.key_file is None else _path(tls.key_file),
            key_pem=_arguments.optional_text("the key", tls.key_pem),
            key_password=_arguments.optional_text("the key's password", tls.key_password),
            ca_files=authorities,
            ca_file_count=len(authorities),
            crl_files=revocations if len(revocations) else None,
            crl_file_count=len(revocations),
        )
    )
