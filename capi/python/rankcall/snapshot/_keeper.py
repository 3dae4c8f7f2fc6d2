"""The keeper, which holds one machine's part of a job's state."""

from __future__ import annotations

import json
from typing import Any

from .. import _abi, _arguments, _logs, _tls
from .._library import fetch
from .._lifetime import LoggingClosable


class Keeper(LoggingClosable):
    """Works on the library's threads, without the GIL.

    Closing it drops its state, and so does the end of its process. Make it in one that outlives the ranks.
    """

    _kind = "snapshot_keeper"

    def __init__(
        self,
        job: str,
        *,
        machine: str | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        control_port: int = 0,
        tls: _tls.TLS | str | None = None,
        insecure: bool = False,
        linger: float | None = 600,
        memory_limit: int | None = None,
    ) -> None:
        """A job on one machine needs only `job`. If the job has a keeper here, it raises KeeperRunning.

        A keeper without ranks has by then taken over these settings.

        Other keepers connect to `listen`, a HOST:PORT, or to `advertise` if that is given. Beyond loopback
        it needs `tls` or `insecure`. `machine` tells apart several keepers of a job on one host. The keeper
        ends after `linger` seconds without ranks or readers. `memory_limit` bounds its shared memory in
        bytes; what the machine and the cgroup have left always applies.
        """
        limit = 0 if memory_limit is None else _arguments.integer("memory_limit", memory_limit, 1, 2**63 - 1)
        super().__init__(
            _abi.SnapshotKeeperConfig(
                job=_arguments.text("job", job),
                machine=_arguments.optional_text("machine", machine),
                listen=_arguments.optional_text("listen", listen),
                advertise=_arguments.optional_text("advertise", advertise),
                control_port=_arguments.integer("control_port", control_port, 0, 65535),
                tls=_tls.pointer_to(tls),
                insecure=_arguments.flag("insecure", insecure),
                linger_ms=_arguments.limit_ms("linger", linger) or -1,
                memory_limit=limit,
                **_logs.config_fields(),
            )
        )
        self._address = fetch("snapshot_keeper_address", self._handle).decode()

    @property
    def address(self) -> str | None:
        """The keeper's entry in the ranks' `keepers`, or None without `listen`."""
        return self._address or None

    def status(self) -> dict[str, Any]:
        """What the keeper knows."""
        known: dict[str, Any] = json.loads(fetch("snapshot_keeper_status_json", self._checked_handle()))
        return known

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the job's normal end, or until the keeper is closed. False if the timeout passes.

        It raises KeeperStopped if the keeper lingered too long, gave way or was told to stop.
        """
        return self._wait_for_end(timeout)
