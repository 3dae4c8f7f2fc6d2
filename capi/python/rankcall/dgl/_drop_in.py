"""Replaces the parts of `dgl.distributed` that move bytes. Its services and its handshake stay."""

from __future__ import annotations

import functools
import pickle
import sys
from types import TracebackType
from typing import Any

from dgl.distributed import dist_context, kvstore, rpc

from .._errors import StateError
from . import _key_value
from ._communicator import Communicator
from ._job_node import Placement
from ._message import RPCMessage

# An error, such as a collective's, may only be the result of another process's death. So a process waits this
# long to learn of such a death before it names itself as the cause.
CAUSE_TIMEOUT = 0.25

_run_stock_sampler = dist_context.init_process
_answer_stock_pull = kvstore.PullRequest.process_request


class DropIn:
    """DGL has one sender and one receiver in a process. This makes both when DGL asks for the first."""

    def __init__(self) -> None:
        self.exit_after: float | None = None
        self._communicator: Communicator | None = None

    def install(self) -> None:
        replacements = {
            "CreateSender": self._create,
            "CreateReceiver": self._create,
            "ConnectReceiver": lambda *arguments: self._current().connect_receiver(*arguments),
            "ConnectReceiverFinalize": lambda tries: self._current().connect_receiver_finalize(tries),
            "WaitForSenders": lambda *arguments: self._current().wait_for_senders(*arguments),
            "SendRPCMessage": lambda message, id: self._current().send(message, id),
            "FinalizeSender": lambda: self._current().finalize_sender(),
            "FinalizeReceiver": lambda: self._current().finalize_receiver(),
        }
        for name, replacement in replacements.items():
            setattr(rpc, f"_CAPI_DGLRPC{name}", replacement)
        rpc.RPCMessage = RPCMessage
        rpc.recv_rpc_message = lambda timeout=0: self._current().receive(timeout)
        rpc.fast_pull = sys.modules["dgl.distributed"].fast_pull = self._pull  # type: ignore[attr-defined]
        kvstore.PullRequest.process_request = lambda request, state: self._answer_pull(request, state)
        sys.excepthook = functools.partial(self._on_uncaught, sys.excepthook)

    def _create(self, queue_size: int, threads: int) -> None:
        earlier = self._communicator
        if earlier is None or earlier.is_finished or earlier.node.await_failure(0):
            # Only a client has set the number of servers by now, which tells the two roles apart.
            peer_role = "server" if rpc.get_num_server() > 0 else "client"
            self._communicator = Communicator(queue_size, threads, peer_role, self.exit_after)

    def _current(self) -> Communicator:
        if self._communicator is None:
            raise StateError("this process has not joined a DGL job: call dgl.distributed.initialize first")
        return self._communicator

    def _pull(
        self,
        name: str,
        id_tensor: Any,
        part_id: Any,
        service_id: int,
        machine_count: int,
        group_count: int,
        machine_id: int,
        client_id: int,
        local_data: Any,
        policy: Any,
    ) -> Any:
        state = pickle.dumps(([0], [name]))
        request = RPCMessage(
            service_id, rpc.incr_msg_seq(), client_id, 0, state, (local_data,), rpc.get_group_id()
        )
        place = Placement(machine_id, machine_count, group_count)
        return _key_value.pull(self._current(), request, place, id_tensor, part_id, policy)

    def _answer_pull(self, request: Any, server_state: Any) -> Any:
        if _key_value.answer_pull(self._current(), request, server_state.kv_store):
            return None
        return _answer_stock_pull(request, server_state)

    def fail(self, error: BaseException) -> None:
        """Fails the job for an uncaught error, or else the client would hang at DGL's exit barrier."""
        if (communicator := self._communicator) and not communicator.is_finished:
            if communicator.node.await_failure(CAUSE_TIMEOUT):
                return
            rank = rpc.get_rank()
            who = f"{communicator.own_role} {rank}" if rank >= 0 else "a client that had no id yet"
            communicator.node.fail(f"{who} raised {type(error).__name__}: {error}")

    def _on_uncaught(
        self, show: Any, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        show(kind, error, traceback)
        if not hasattr(sys, "ps1"):  # An interactive session goes on.
            self.fail(error)


@functools.cache
def _installed() -> DropIn:
    drop_in = DropIn()
    drop_in.install()
    return drop_in


def install(exit_after: float | None) -> None:
    drop_in = _installed()
    drop_in.exit_after = exit_after
    dist_context.init_process = functools.partial(_run_sampler, exit_after)


def _run_sampler(exit_after: float | None, *arguments: Any) -> None:
    """Runs a sampler. It is a spawned process, so the drop-in has to be installed in it again."""
    install(exit_after)
    try:
        _run_stock_sampler(*arguments)
    except BaseException as error:
        _installed().fail(error)
        raise


def is_installed() -> bool:
    return _installed.cache_info().currsize > 0
