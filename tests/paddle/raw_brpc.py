"""One baidu_std call that is made without rankcall, so that two servers can be asked the same thing."""

import socket
import struct

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from support import WAIT_LIMIT


def nested(number, content):
    assert len(content) < 128  # So that its size is one byte.
    return bytes([number << 3 | 2, len(content)]) + content


def fields(message):
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


def call(address, service, method, message=b"", compression=0, call_id=77):
    """Gives the error code and the message of the reply."""
    meta = nested(1, nested(1, service.encode()) + nested(2, method.encode()))
    meta += bytes([3 << 3, compression, 4 << 3, call_id])
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), WAIT_LIMIT) as link, link.makefile("rb") as replies:
        link.sendall(struct.pack(">4sII", b"PRPC", len(meta) + len(message), len(meta)) + meta + message)
        magic, body_size, meta_size = struct.unpack(">4sII", replies.read(12))
        body = replies.read(body_size)
    reply = fields(body[:meta_size])
    assert (magic, reply[4]) == (b"PRPC", call_id)
    return fields(reply[2]).get(1, 0), body[meta_size:]
