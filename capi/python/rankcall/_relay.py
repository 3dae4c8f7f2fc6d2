"""The relay, which tells one machine's supervisors when to kill their ranks and when to start them again."""

from __future__ import annotations

import json
from typing import Any

from . import _abi, _arguments, _logs, _tls
from ._library import fetch
from ._lifetime import LoggingClosable


class Relay(LoggingClosable):
    """include/rankcall/recovery.h describes its settings and its status."""

    _kind = "relay"

    def __init__(
        self,
        job: str,
        *,
        world_size: int,
        machine: int,
        machines: int,
        coordinator: str,
        tls: _tls.TLS | str | None = None,
        insecure: bool = False,
        heartbeat_timeout: float | None = None,
    ) -> None:
        super().__init__(
            _abi.RelayConfig(
                job=_arguments.text("job", job),
                world_size=world_size,
                machine=machine,
                machines=machines,
                coordinator=_arguments.text("coordinator", coordinator),
                tls=_tls.pointer_to(tls),
                insecure=insecure,
                heartbeat_timeout_ms=_arguments.limit_ms("heartbeat_timeout", heartbeat_timeout),
                **_logs.config_fields(),
            )
        )

    def status(self) -> dict[str, Any]:
        known: dict[str, Any] = json.loads(fetch("relay_status_json", self._checked_handle()))
        return known

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until no rank of this machine runs or will run again. False if the timeout passes."""
        return self._wait_for_end(timeout)
