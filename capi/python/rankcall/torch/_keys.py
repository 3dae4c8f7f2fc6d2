"""TLS for a job on several machines that was given none.

A machine's first rank, its leader, makes a key. The key stays in memory, and reaches the machine's other
ranks through a Unix socket. Only certificates go through the job's directory, so the job trusts whoever can
write there, as it does for its checkpoints.

    certificates-ATTEMPT/LEADER.pem   a machine's certificate
    certificates-ATTEMPT/all.pem      those of all machines, joined by rank 0 so that the others read one file
"""

from __future__ import annotations

import os
import secrets
import socket
import struct
from contextlib import suppress
from pathlib import Path

import torch.distributed as dist

from .. import TLS, StateError
from .._tls import self_signed
from ._directory import OWNER_TIMEOUT, pauses, remove
from ._errors import CheckpointError
from ._world import gather, on_first_rank

HANDOVER_TIMEOUT = 60.0
_CREDENTIALS = struct.Struct("iII")  # The process, user and group.


def exchange_keys(private: Path, attempt: str, leader: int, leaders: list[int]) -> TLS:
    """A collective. `leader` is this machine's, and `leaders` has those of all machines."""
    folder = private / f"certificates-{attempt}"
    own, trusted = folder / f"{leader}.pem", folder / "all.pem"
    key = ""

    def make_folder() -> None:
        for earlier in private.glob("certificates-*"):
            remove(earlier)  # A keeper that lingers has read them, and goes on with what it has read.
        folder.mkdir()

    def make_key() -> None:
        nonlocal key
        if dist.get_rank() == leader:
            key, certificate = self_signed()
            _await_visible(folder)
            _publish(own, certificate)

    def join_certificates() -> None:
        _publish(trusted, "".join(_await_visible(folder / f"{each}.pem").read_text() for each in leaders))

    on_first_rank(make_folder)
    gather(make_key)
    on_first_rank(join_certificates)
    gather(lambda: _await_visible(trusted))
    return TLS(own, None, trusted, key_pem=_share_on_machine(key, leader))


def _publish(path: Path, text: str) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_text(text)
    draft.replace(path)


def _await_visible(path: Path) -> Path:
    """A network file system may be slow to show what another machine has written."""
    if not any(path.exists() for _ in pauses(OWNER_TIMEOUT)):
        raise CheckpointError(f"{path} does not show on this machine: all ranks must share the directory")
    return path


def _share_on_machine(key: str, leader: int) -> str:
    """A collective that returns the leader's key. The socket is abstract, so it leaves no file behind."""
    leads = dist.get_rank() == leader
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:

        def listen() -> str:
            if not leads:
                return ""
            link.bind(name := f"\0rankcall.torch-key-{secrets.token_hex(16)}")
            link.listen(socket.SOMAXCONN)
            return name

        def connect() -> None:
            if not leads:
                link.settimeout(HANDOVER_TIMEOUT)
                link.connect(names[leader])

        def hand_over() -> None:
            nonlocal key
            if leads:
                send_to_waiting(link, key)
            elif not (key := link.recv(4096).decode()):
                raise StateError(f"rank {leader} takes this rank for another user, and keeps its key")

        names = gather(listen)
        gather(connect)
        gather(hand_over)
    return key


def send_to_waiting(listener: socket.socket, key: str) -> None:
    """Answers the connections that wait. Anybody can connect to an abstract socket, so it checks the user."""
    listener.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            with listener.accept()[0] as peer, suppress(ConnectionError):
                credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                if _CREDENTIALS.unpack(credentials)[1] == os.geteuid():
                    peer.send(key.encode(), socket.MSG_NOSIGNAL)
