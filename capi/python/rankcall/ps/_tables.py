"""A job's tables: declared in code, or in Paddle's text."""

from __future__ import annotations

import codecs
import dataclasses
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Union

from .. import _abi, _arguments
from .._errors import ArgumentError


def table_id(id: int) -> int:
    return _arguments.integer("a table's id", id, 0, _abi.PS_ALL_TABLES)


def _count(what: str, value: int) -> int:
    return _arguments.integer(what, value, 0, 2**31 - 1)


def _positive_count(what: str, value: int) -> int:
    return _arguments.integer(what, value, 1, 2**31 - 1)


def _positive_or_default(what: str, value: float | None) -> float:
    """Refuses 0, because C would take it for the default and not for a learning rate of 0."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise _arguments.wrong_type(what, "a number or None", value)
    if not 0 < value < float("inf"):
        raise ArgumentError(f"{what} must be finite and above 0, or None for the default, not {value}")
    return float(value)


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "id": lambda what, id: _arguments.integer(what, id, 0, _abi.PS_ALL_TABLES - 1),
    "size": _count,
    "rule": _arguments.text,
    "learning_rate": _positive_or_default,
    "initial_range": _positive_or_default,
    "name": _arguments.text,
    "rows": _count,
    "embedx_threshold": _count,
    "shards": _positive_count,
    "trainers": _positive_count,
    "sync": _arguments.flag,
}


@dataclass(frozen=True)
class Declared:
    _kind: ClassVar[int]
    id: int

    def __post_init__(self) -> None:
        self._to_struct()  # Raise for a bad setting here, and not later where it is used.

    def _to_struct(self) -> _abi.PsTable:
        names = [field.name for field in dataclasses.fields(self)]
        return _abi.PsTable(
            kind=self._kind, **{name: _CHECKS[name](name, getattr(self, name)) for name in names}
        )


@dataclass(frozen=True)
class Dense(Declared):
    """`size` floats, which start at zero or at random within `initial_range`.

    The rule is "sgd", "adam", "adam_d2sum", "sum" or "summary". The learning rate is by default 0.001 for the
    Adam rules, and else 0.05. With `sync`, the mean of the gradients is applied at each barrier.
    """

    _kind = _abi.PS_DENSE
    size: int
    rule: str = "sgd"
    learning_rate: float | None = None
    initial_range: float | None = None
    sync: bool = False


@dataclass(frozen=True)
class Sparse(Declared):
    """For each key a weight, and an embedx of `size` floats once its score reaches `embedx_threshold`.

    The rule is "sgd", "adagrad", "std_adagrad" or "adam". An embedx starts at random within `initial_range`,
    by default 0.0001. `name` and `rows` are for `Client.recv_and_save_table`.
    """

    _kind = _abi.PS_SPARSE
    size: int
    rule: str = "sgd"
    learning_rate: float | None = None
    initial_range: float | None = None
    embedx_threshold: int = 0
    shards: int = 1000
    name: str = ""
    rows: int = 0


@dataclass(frozen=True)
class CTR(Sparse):
    """A sparse table whose pulled rows begin with show and click."""

    _kind = _abi.PS_CTR


@dataclass(frozen=True)
class Geo(Declared):
    """Rows of `size` floats, to which pushes are added. Each trainer can ask which have changed."""

    _kind = _abi.PS_GEO
    size: int
    trainers: int
    name: str = ""
    rows: int = 0


@dataclass(frozen=True)
class Barrier(Declared):
    _kind = _abi.PS_BARRIER
    trainers: int


@dataclass(frozen=True)
class GlobalStep(Declared):
    _kind = _abi.PS_GLOBAL_STEP


_Source = Union[Declared, str, "os.PathLike[str]"]
Tables = Union[_Source, Iterable[_Source]]


def _read(path: os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        data = file.read()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8")
    except UnicodeDecodeError as cause:
        raise ArgumentError(f"{os.fspath(path)} is not text: {cause}") from None


def _text(source: object) -> bytes:
    if isinstance(source, os.PathLike):
        source = _read(source)
    elif not isinstance(source, str):
        raise _arguments.wrong_type("a table", "a declaration, Paddle's text or a pathlib.Path", source)
    elif "{" not in source and os.path.isfile(source):
        raise ArgumentError(f"a str is Paddle's text itself; to read the file, pass pathlib.Path({source!r})")
    return _arguments.text("the configuration", source)


def to_struct(tables: Tables) -> _abi.PsTables:
    is_several = isinstance(tables, Iterable) and not isinstance(tables, (str, bytes))
    sources: list[object] = list(tables) if is_several else [tables]  # type: ignore[arg-type]
    declared = [source._to_struct() for source in sources if isinstance(source, Declared)]
    texts = [_text(source) for source in sources if not isinstance(source, Declared)]
    if len(texts) > 1:
        raise ArgumentError(f"the tables may include one of Paddle's texts, not {len(texts)}")
    return _abi.PsTables(
        text=texts[0] if texts else None,
        declared=_arguments.array(_abi.PsTable, declared),
        declared_count=len(declared),
    )
