"""The tables that fleet has made of a job's program."""

from __future__ import annotations

import copy
from typing import Any

DENSE, SPARSE, GEO = "MemoryDenseTable", "MemorySparseTable", "MemorySparseGeoTable"


def describe(runtime: Any) -> Any:
    """Returns a `PSParameter`, whose `str` is the configuration text."""
    # Fleet's builder appends to its message each time, so using the original would repeat the tables.
    builder = copy.copy(runtime.ps_desc_builder)
    builder.ps_desc = type(builder.ps_desc)()
    builder.build_server_desc()
    return builder.ps_desc


def tables_by_id(description: Any, *classes: str) -> dict[int, Any]:
    """The `common` part of each table of these classes. A sparse or geo table's name is its variable's."""
    tables = description.server_param.downpour_server_param.downpour_table_param
    return {table.table_id: table.common for table in tables if table.table_class in classes}
