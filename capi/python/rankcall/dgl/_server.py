"""A server of dgl.distributed."""

from __future__ import annotations

import collections
import contextlib
import inspect
from typing import Any, Callable, TypeVar

from .. import _abi, _arguments
from .._errors import ArgumentError, Cancelled, Error, Timeout
from .._logs import logger
from . import _address_file, _services
from ._endpoint import DEFAULT_QUEUE_SIZE, DEFAULT_SLOT_TIMEOUT_SECONDS
from ._errors import PayloadError, PeerError, QueueClosed, QueueFull
from ._message import RPCMessage
from ._node import Deadline, Node
from ._services import BARRIER, COUNT_CLIENTS, FAILURE, REGISTER, SHUT_DOWN, SHUTDOWN_TIMEOUT_SECONDS, State

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_DIAL_TRIES = 120  # As many as DGL's server makes.
_MAX_CAUSE_LENGTH = 1000


class Server(Node):
    """Serves one group of clients, DGL's or ours. It listens as soon as it is made.

    `_client_ids` is empty until every client has registered, and never changes afterwards. A reply stays in
    `_replies` until the sender has queued it, so a timeout or a cancel of `serve` loses no reply.
    """

    def __init__(
        self,
        server_id: int,
        ip_config: _address_file.Path,
        num_servers: int,
        num_clients: int,
        *,
        queue_size: int = DEFAULT_QUEUE_SIZE,
        slot_timeout: float | None = DEFAULT_SLOT_TIMEOUT_SECONDS,
    ) -> None:
        """`num_servers` counts those of one machine, and `num_clients` those of the whole job."""
        servers = _address_file.read(ip_config, num_servers)
        self.server_id = _arguments.integer("server_id", server_id, 0, len(servers) - 1)
        self.num_clients = _arguments.integer("num_clients", num_clients, 1, _abi.DGL_MAX_PEERS)
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._signatures: dict[int, inspect.Signature] = {}
        self._group_id = 0
        self._registered: dict[int, str] = {}  # Each connection's "HOST:PORT".
        self._client_ids: dict[int, int] = {}  # By connection, once all have registered.
        self._dialled = False
        self._at_barrier: set[int] = set()
        # Replies that the sender has not queued yet.
        self._replies: collections.deque[RPCMessage] = collections.deque()
        self._stopping = False  # Client 0 has ended the job.
        super().__init__(self.num_clients, queue_size, slot_timeout)
        try:
            self._receiver.listen(str(servers[self.server_id]), self.num_clients)
        except BaseException:
            self.close()
            raise

    def on(self, service_id: int) -> Callable[[_Handler], _Handler]:
        """A decorator that makes a function the handler of a service.

        Its arguments are the request's state. It returns the response's: a tuple, a single item, or None for
        no response.
        """
        service_id = _services.own_service(service_id)

        def register(handler: _Handler) -> _Handler:
            if not callable(handler):
                raise _arguments.wrong_type("a handler", "a function", handler)
            self._handlers[service_id] = handler
            self._signatures.pop(service_id, None)
            with contextlib.suppress(ValueError):  # Some built-in functions have none.
                self._signatures[service_id] = inspect.signature(handler)
            return handler

        return register

    def serve(self, timeout: float | None = None) -> None:
        """Runs handlers on this thread until the clients have left by the exit step, and then closes.

        It raises Timeout, PeerError when a client dies or leaves without the exit step, and whatever a
        handler raises. After any of those it may be called again. A client gets an error response to a
        request that is invalid or whose handler fails. If it cannot be told, PeerError is raised here.
        """
        deadline = Deadline(self, timeout)
        while not self._stopping:
            self._step_or_time_out(deadline)
        # Client 0's shutdown request may have overtaken other clients' requests that want no response, so
        # keep serving until those clients have ended.
        with contextlib.suppress(QueueClosed):
            while True:
                self._step_or_time_out(deadline)
        try:
            self._sender.finalize(max(deadline.left(), SHUTDOWN_TIMEOUT_SECONDS))
        except (PeerError, Timeout) as cause:  # The clients are past their last barrier, and expect nothing.
            logger.info("server %d: %s", self.server_id, cause)
        finally:
            self.close()

    def _step_or_time_out(self, deadline: Deadline) -> None:
        if not (self._step(deadline) and deadline.left()):
            self._send_replies(deadline)
            raise Timeout(self._progress())

    def _progress(self) -> str:
        """Says what the server is waiting for, as the text of a Timeout."""
        if self._stopping:
            return "client 0 has ended the job, but not all clients have left"
        if not self._client_ids:
            return f"{len(self._registered)} of {self.num_clients} clients have registered"
        if self._at_barrier:
            absent = sorted(set(range(self.num_clients)) - self._at_barrier)
            return f"a barrier is waiting for {len(absent)} of the clients, beginning with {absent[:16]}"
        return "the clients have not ended the job"

    def _step(self, deadline: Deadline) -> bool:
        """Takes and handles one request, if one comes in time."""
        self._send_replies(deadline)
        try:
            received = self._receive(deadline, self._check_departure)
        except PeerError as cause:
            client = None if cause.peer is None else self._client_ids.get(cause.peer)
            name = "a client that has no id yet" if client is None else f"client {client}"
            raise PeerError(f"{name}: {cause}", client) from None
        if received is None:
            return False
        request, connection = received
        try:
            state = self._admit(request, connection)
        except PayloadError as cause:
            self._refuse(request, connection, cause)
            return True
        if request.service_id == REGISTER:
            return True
        client = self._client_ids[connection]
        try:
            self._handle(request, client, state)
        except BaseException as cause:
            self._replies.append(_failure(request, client, cause, handler_ran=True))
            with contextlib.suppress(Error):  # The handler's exception is the one to raise.
                self._send_replies(deadline)
            raise
        return True

    def _refuse(self, request: RPCMessage, connection: int, cause: PayloadError) -> None:
        what = f"server {self.server_id} refused a request for service {request.service_id}"
        client = self._client_ids.get(connection)
        if client is None:  # Responses can be sent only once all clients have registered.
            raise PeerError(f"{what} from a client that has no id yet: {cause}") from None
        logger.error("%s from client %d: %s", what, client, cause)
        request = request._replace(server_id=self.server_id, group_id=self._group_id)
        self._replies.append(_failure(request, client, cause, handler_ran=False))

    def _check_departure(self, connection: int) -> None:
        """Raises PeerError if the client on a connection that has ended is still needed.

        A client may leave after the last barrier, but the server learns which barrier was the last only from
        client 0's shutdown request. So a departure is an error only for client 0, for a client without an id,
        and for a client that a barrier is waiting for.
        """
        client = self._client_ids.get(connection)
        needed = not client or (self._at_barrier and client not in self._at_barrier)
        if needed and not self._stopping:
            raise PeerError("it left without the exit step", connection)

    def _admit(self, request: RPCMessage, connection: int) -> State:
        """Checks a request and returns its state, or raises PayloadError. It also handles registration."""
        state = _services.decode(request)
        if request.server_id != self.server_id:
            raise PayloadError(f"it is meant for server {request.server_id}")
        if self._registered and request.group_id != self._group_id:
            raise PayloadError(f"it is of group {request.group_id}, and this server's is {self._group_id}")
        if request.service_id == REGISTER:
            self._register(request, connection, state)
        elif connection not in self._client_ids:
            raise PayloadError("not all clients have registered")
        elif request.service_id == SHUT_DOWN and self._client_ids[connection] != 0:
            raise PayloadError("only client 0 may end the job")
        elif request.service_id not in _services.BUILT_IN and request.service_id not in self._handlers:
            raise PayloadError("the service has no handler")
        elif signature := self._signatures.get(request.service_id):
            try:
                signature.bind(*state)
            except TypeError as cause:
                raise PayloadError(f"its state does not fit the handler: {cause}") from None
        return state

    def _register(self, request: RPCMessage, connection: int, state: State) -> None:
        if connection in self._registered:
            raise PayloadError("it has registered before")
        if len(state) != 1 or type(state[0]) is not str:
            raise PayloadError("it names no address")
        try:  # This call only validates the address. The real ids are given out below.
            self._sender.connect_receiver(f"tcp://{state[0]}", 0)
        except ArgumentError as cause:
            raise PayloadError(str(cause)) from None
        self._registered[connection], self._group_id = state[0], request.group_id
        if len(self._registered) < self.num_clients:
            return
        # Every server sorts the same strings, and so agrees on the ids.
        for client, each in enumerate(sorted(self._registered, key=self._registered.__getitem__)):
            self._client_ids[each] = client
            self._sender.connect_receiver(f"tcp://{self._registered[each]}", client)
            if self.server_id == 0:
                self._reply(request, client, (client,))

    def _handle(self, request: RPCMessage, client: int, state: State) -> None:
        if request.service_id == COUNT_CLIENTS:
            self._reply(request, client, (self.num_clients,))
        elif request.service_id == BARRIER:
            self._at_barrier.add(client)
            if len(self._at_barrier) == self.num_clients:
                self._at_barrier.clear()
                for each in range(self.num_clients):
                    self._reply(request, each, ("barrier",))
        elif request.service_id == SHUT_DOWN:
            self._stopping = True
        elif (result := self._handlers[request.service_id](*state)) is not None:
            self._reply(request, client, result if isinstance(result, tuple) else (result,))

    def _reply(self, request: RPCMessage, client: int, state: State) -> None:
        data, tensors = _services.encode(state)
        self._replies.append(request._replace(client_id=client, data=data, tensors=tensors))

    def _send_replies(self, deadline: Deadline) -> None:
        if self._client_ids and not self._dialled:
            self._sender._dial(_DIAL_TRIES, deadline.left())
            self._dialled = True
        while self._replies:
            reply = self._replies.popleft()
            try:
                self._sender.send(reply, reply.client_id, deadline.left())
            except (QueueFull, Cancelled):
                self._replies.appendleft(reply)
                raise
            except PeerError:
                # A client that has taken the exit step awaits no response, but a failure must not go unseen.
                if not self._stopping or reply.service_id == FAILURE:
                    raise
            except (ArgumentError, TypeError) as cause:  # The response is too large, or has a bad tensor.
                if reply.service_id != FAILURE:
                    self._replies.appendleft(_failure(reply, reply.client_id, cause, handler_ran=True))
                    with contextlib.suppress(Error):
                        self._send_replies(deadline)
                raise


def _failure(request: RPCMessage, client: int, cause: BaseException, *, handler_ran: bool) -> RPCMessage:
    """The response that tells a client why its request failed."""
    text = f"{type(cause).__name__}: {cause}" if handler_ran else str(cause)
    text = text[:_MAX_CAUSE_LENGTH].encode(errors="replace").decode()
    data, _ = _services.encode((request.service_id, handler_ran, text))
    return request._replace(service_id=FAILURE, client_id=client, data=data, tensors=())
