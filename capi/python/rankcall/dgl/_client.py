"""A client of dgl.distributed."""

from __future__ import annotations

import collections
import contextlib
import itertools
import socket
from typing import Any, Callable, NamedTuple

from .. import _arguments
from .._errors import Error, HandlerError, NetworkError, RefusedError, Timeout
from .._logs import logger
from . import _address_file, _services
from ._address_file import Address
from ._endpoint import DEFAULT_QUEUE_SIZE, MAX_ID
from ._errors import PayloadError, PeerError, QueueClosed
from ._message import RPCMessage
from ._node import Deadline, Node
from ._services import BARRIER, COUNT_CLIENTS, FAILURE, REGISTER, SHUT_DOWN, SHUTDOWN_TIMEOUT_SECONDS, State

# The default timeout of joining and leaving, where a client waits for all the others.
_COLLECTIVE_TIMEOUT_SECONDS = 600.0


class Response(NamedTuple):
    server_id: int
    service_id: int
    msg_seq: int
    state: State


class Client(Node):
    """Calls services on servers, DGL's or ours. Only one thread may use it at a time.

    Responses may come in any order. Each response is returned to the call that waits for it, or kept in
    `_unclaimed` for a later call, or dropped because its serial is in `_abandoned`.
    """

    def __init__(
        self,
        ip_config: _address_file.Path,
        num_servers: int = 1,
        *,
        timeout: float | None = _COLLECTIVE_TIMEOUT_SECONDS,
        group_id: int = 0,
        plain: bool = True,
        queue_size: int = DEFAULT_QUEUE_SIZE,
    ) -> None:
        """Registers with every server, and waits until all clients have. `num_servers` are one machine's.

        Without `plain` a request may hold anything that can be pickled, which only DGL's servers accept.
        """
        self._plain = bool(_arguments.flag("plain", plain))
        servers = _address_file.read(ip_config, num_servers)
        self.server_count = len(servers)
        self.client_id = -1
        self._group_id = _arguments.integer("group_id", group_id, 0, MAX_ID)
        self._serials = itertools.count()
        self._unclaimed: collections.deque[RPCMessage] = collections.deque()
        self._abandoned: set[int] = set()  # The serials of calls that ended without their response.
        self._at_barrier = False
        # By connection number. A connection's server is known only once it has responded.
        self._server_ids: dict[int, int] = {}
        super().__init__(len(servers), queue_size)
        try:
            deadline = Deadline(self, timeout)
            self._register(servers, deadline)
            self._send(0, COUNT_CLIENTS, (self.client_id,), deadline)
            self.num_clients = self._number(COUNT_CLIENTS, deadline)
        except BaseException:
            self.close()
            raise

    def _register(self, servers: list[Address], deadline: Deadline) -> None:
        for server_id, server in enumerate(servers):
            self._sender.connect_receiver(str(server), server_id)
        self._sender._dial(MAX_ID, deadline.left())
        any_port = str(Address(_own_host(servers[-1]), 0))
        address = self._receiver.listen(any_port, len(servers)).removeprefix("tcp://")
        for server_id in range(len(servers)):
            self._send(server_id, REGISTER, (address,), deadline)
        try:
            self._receiver.wait(any_port, len(servers), deadline.left())
        except Timeout as cause:
            raise Timeout(f"the servers call back only once all clients have registered: {cause}") from None
        self.client_id = self._number(REGISTER, deadline)

    def call(self, server_id: int, service_id: int, *state: Any, timeout: float | None = None) -> State:
        """Sends a request, and returns the state of its response. After Timeout that response is dropped.

        RefusedError says that the server did not take the request, and HandlerError that its handler failed.
        """
        deadline = Deadline(self, timeout)
        serial = self._send(server_id, _services.own_service(service_id), state, deadline)
        self._abandoned.add(serial)
        response = self._next(
            server_id,
            lambda each: each.msg_seq == serial and each.service_id in (service_id, FAILURE),
            deadline,
        )
        if response is None:
            raise Timeout(f"server {server_id} has not answered a request for service {service_id}")
        self._abandoned.discard(serial)
        return _state(response)

    def send_request(self, server_id: int, service_id: int, *state: Any, timeout: float | None = None) -> int:
        """Returns the request's msg_seq without waiting. A response, if any, comes from `recv_response`."""
        return self._send(server_id, _services.own_service(service_id), state, Deadline(self, timeout))

    def recv_response(self, timeout: float | None = None) -> Response | None:
        """The next response to any `send_request`, or None if the timeout passes. It fails as `call` does."""
        response = self._next(
            None,
            lambda each: each.service_id not in _services.BUILT_IN and each.msg_seq not in self._abandoned,
            Deadline(self, timeout),
        )
        if response is None:
            return None
        return Response(response.server_id, response.service_id, response.msg_seq, _state(response))

    def barrier(self, timeout: float | None = None) -> None:
        """Waits until all clients have called it. After Timeout, calling again waits at the same barrier.

        Once it has passed the barrier, it raises any failure of a `send_request` that has come.
        """
        self._pass_barrier(Deadline(self, timeout))
        self._raise_unclaimed_failures()

    def _raise_unclaimed_failures(self) -> None:
        """Raises the oldest failure that no call has raised, and counts the others in its text."""
        failures = [each for each in self._unclaimed if each.service_id == FAILURE]
        if failures:
            self._unclaimed = collections.deque(
                each for each in self._unclaimed if each.service_id != FAILURE
            )
            raise _exception(failures[0], later_failures=len(failures) - 1)

    def _pass_barrier(self, deadline: Deadline) -> None:
        if not self._at_barrier:  # DGL's server counts requests, not clients.
            self._send(0, BARRIER, ("barrier", self._group_id), deadline)
            self._at_barrier = True
        if self._next(0, lambda each: each.service_id == BARRIER, deadline) is None:
            raise Timeout("not all clients have come to the barrier")
        self._at_barrier = False

    def finalize(self, timeout: float | None = _COLLECTIVE_TIMEOUT_SECONDS) -> None:
        """The exit step: a barrier, after which client 0 stops the servers. It closes in any case.

        Afterwards it raises any failure of a `send_request` that no other call has raised.
        """
        deadline = Deadline(self, timeout)
        if self._sender.closed:
            return
        try:
            if self._at_barrier:
                self._pass_barrier(deadline)
            self._pass_barrier(deadline)
            if self.client_id == 0:
                for server_id in range(self.server_count):
                    self._send(server_id, SHUT_DOWN, (0, False), deadline)
            try:
                self._sender.finalize(max(deadline.left(), SHUTDOWN_TIMEOUT_SECONDS))
            except PeerError as cause:  # Once told to stop, DGL's server may not wait for our end signal.
                logger.info("client %d: %s", self.client_id, cause)
            self._drain_responses(Deadline(self, max(deadline.left(), SHUTDOWN_TIMEOUT_SECONDS)))
            self._raise_unclaimed_failures()
        finally:
            self.close()

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure is None:
            self.finalize()
        self.close()

    def _drain_responses(self, deadline: Deadline) -> None:
        """Takes responses until the servers have ended, since DGL's server dies if a write fails."""
        with contextlib.suppress(QueueClosed):
            while left := deadline.left():
                with contextlib.suppress(PeerError):
                    if received := self._receiver.recv_message(left):
                        self._keep_unless_abandoned(received[0])
            raise Timeout("not all servers have ended, so they may have requests of this client left")

    def _send(self, server_id: int, service_id: int, state: State, deadline: Deadline) -> int:
        server_id = _arguments.integer("server_id", server_id, 0, self.server_count - 1)
        serial, (data, tensors) = next(self._serials), _services.encode(state, self._plain)
        request = RPCMessage(service_id, serial, self.client_id, server_id, data, tensors, self._group_id)
        self._sender.send(request, server_id, deadline.left())
        return serial

    def _next(
        self, server_id: int | None, is_wanted: Callable[[RPCMessage], bool], deadline: Deadline
    ) -> RPCMessage | None:
        """Returns the first wanted response, or None at the deadline. `server_id` may be None for any."""
        for index, response in enumerate(self._unclaimed):
            if is_wanted(response):
                del self._unclaimed[index]
                return response
        while received := self._receive_for(server_id, deadline):
            response, connection = received
            self._server_ids[connection] = response.server_id
            if is_wanted(response):
                return response
            self._keep_unless_abandoned(response)
            if not deadline.left():
                break
        return None

    def _keep_unless_abandoned(self, response: RPCMessage) -> None:
        if response.service_id not in _services.BUILT_IN and response.msg_seq in self._abandoned:
            self._abandoned.discard(response.msg_seq)
        else:
            self._unclaimed.append(response)

    def _receive_for(self, awaited: int | None, deadline: Deadline) -> tuple[RPCMessage, int] | None:
        def check_departure(connection: int) -> None:
            # At the last barrier, the other servers may stop before server 0's response arrives. So a
            # departure is an error only if it may be that of the awaited server.
            if awaited not in self._server_ids.values() or self._server_ids.get(connection) == awaited:
                raise PeerError("it has stopped", connection)

        try:
            return self._receive(deadline, check_departure)
        except PeerError as cause:
            server = None if cause.peer is None else self._server_ids.get(cause.peer)
            name = "a server that has not answered yet" if server is None else f"server {server}"
            raise PeerError(f"{name}: {cause}", server) from None

    def _number(self, service_id: int, deadline: Deadline) -> int:
        response = self._next(0, lambda each: each.service_id == service_id, deadline)
        if response is None:
            raise Timeout("server 0 has not answered the registration")
        state = _services.decode(response)
        if len(state) != 1 or type(state[0]) is not int or not 0 <= state[0] <= MAX_ID:
            raise PayloadError("server 0 answered the registration with something other than a number")
        return state[0]


def _state(response: RPCMessage) -> State:
    """Returns a response's state, or raises the failure that it reports."""
    if response.service_id == FAILURE:
        raise _exception(response)
    return _services.decode(response)


def _exception(failure: RPCMessage, later_failures: int = 0) -> Error:
    state = _services.decode(failure)
    if [type(item) for item in state] != [int, bool, str]:
        return PayloadError(f"server {failure.server_id} reported a failure in a malformed response")
    service_id, handler_ran, cause = state
    kind, verb = (HandlerError, "failed") if handler_ran else (RefusedError, "refused")
    text = f"server {failure.server_id} {verb} request {failure.msg_seq} for service {service_id}: {cause}"
    error = kind(f"{text}; later requests that failed too: {later_failures}" if later_failures else text)
    error.ranks = [failure.server_id]
    return error


def _own_host(server: Address) -> str:
    """The address by which this machine reaches a server. Connecting a UDP socket sends nothing."""
    try:
        found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_DGRAM)
        # DGL's server can call back only over IPv4.
        family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    except OSError as cause:
        raise NetworkError(f"found no route to {server}: {cause}") from None
