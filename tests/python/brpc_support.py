"""What the tests of rankcall.bus and rankcall.rpc share."""

import textwrap

import pytest

from rankcall.bus import MessageBus
from rankcall.rpc import RpcServer
from support import WAIT_LIMIT, in_background

PRELUDE = """
import os, queue, sys, threading, rankcall
from rankcall.bus import *
from rankcall.rpc import *
rank, table = int(os.environ["PADDLE_TRAINER_ID"]), os.environ["PADDLE_TRAINER_ENDPOINTS"]
"""


class Cluster:
    """Each rank can be made in this process or in one of its own. All are ended after the test."""

    def __init__(self, cleanup, python, ports):
        self._cleanup, self._python = cleanup, python
        self.table = [f"127.0.0.1:{port}" for port in ports]

    def launch(self, rank, *arguments):
        return self._python(*arguments, PADDLE_TRAINER_ID=rank, PADDLE_TRAINER_ENDPOINTS=",".join(self.table))

    def process(self, rank, source):
        return self.launch(rank, "-c", PRELUDE + textwrap.dedent(source))

    def bus(self, rank, **options):
        """Makes a bus with one interceptor, whose id is the rank."""
        return self._cleanup.enter_context(MessageBus(rank, self.table, interceptors=[rank], **options))

    def server(self, rank, **options):
        return self._cleanup.enter_context(RpcServer(rank, self.table, **options))

    def serving(self, rank, handler, simplex=True, **options):
        """An initialised server, and its one service."""
        server = self.server(rank, **options)
        server.initialize(WAIT_LIMIT)
        return server, server.add_service(handler, simplex, WAIT_LIMIT)


def together(*calls):
    return [future.result(WAIT_LIMIT) for future in [in_background(call) for call in calls]]


def failure(kind, call, *arguments, match=None, **options):
    """Expects an error of exactly this class, and returns its ranks and its brpc code."""
    with pytest.raises(kind, match=match) as caught:
        call(*arguments, **options)
    assert caught.type is kind
    return list(caught.value.ranks), caught.value.brpc_code


def echo(request):
    request.reply(request.archive)
