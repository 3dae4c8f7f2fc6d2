"""DGL's ip_config file, which says where the servers are."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Union

from .. import _abi, _arguments
from .._errors import ArgumentError

Path = Union[str, "os.PathLike[str]"]
DEFAULT_PORT = 30050

_LINE = re.compile(
    r"""(?:tcp://)?
    (?: \[(?P<bracketed>[\w:.%-]+)\] | (?P<ipv6>[\da-f]*:[\da-f]*:[\w:.%-]*) | (?P<name>[\w.-]+) )
    (?: (?:\s*[:,]\s*|\s+) (?P<port>\d{1,9}) )?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if ":" in self.host else f"tcp://{self.host}:{self.port}"


def read(path: Path, num_servers: int) -> list[Address]:
    """Every server's address, by id. A line stands for a machine, whose servers take consecutive ports."""
    count = _arguments.integer("num_servers", num_servers, 1, _abi.DGL_MAX_PEERS)
    path = os.fspath(path)
    lines: dict[Address, int] = {}
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not (text := line.partition("#")[0].strip()):
                continue
            where = f"{path}, line {number}"
            if not (match := _LINE.fullmatch(text)):
                raise ArgumentError(f"{where}: expected HOST or HOST PORT, not {text[:80]!r}")
            host, first = (
                match["bracketed"] or match["ipv6"] or match["name"],
                int(match["port"] or DEFAULT_PORT),
            )
            if not 0 < first <= 65536 - count:
                raise ArgumentError(f"{where}: the port must be from 1 to {65536 - count}, not {first}")
            for address in (Address(host, port) for port in range(first, first + count)):
                if lines.setdefault(address, number) != number:
                    raise ArgumentError(f"{where}: {address} is already a server of line {lines[address]}")
    if not lines:
        raise ArgumentError(f"{path} names no machine")
    return list(lines)
