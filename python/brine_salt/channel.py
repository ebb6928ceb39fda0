"""Messages to and from brine-master. The other end is src/workers/python-process.ts."""

from __future__ import annotations

import enum
import os
import socket
import struct

CHANNEL_FD = 3
LOG_FD = 4
_HEADER = struct.Struct(">IB")


class Kind(enum.IntEnum):
    REQUEST = 0
    READY = 1
    ANSWER = 2
    FAILURE = 3
    PROGRESS = 4
    SERVICE = 5


class Channel:
    """A socket of its own, because Salt's functions print their results to stdout."""

    def __init__(self) -> None:
        for descriptor in (CHANNEL_FD, LOG_FD):
            os.set_inheritable(descriptor, False)
            os.set_blocking(descriptor, True)
        self._socket = socket.socket(fileno=CHANNEL_FD)
        self._reader = self._socket.makefile("rb")

    def receive(self) -> bytes | None:
        """The next request, or None once the master has no more."""
        header = self._reader.read(_HEADER.size)
        if not header:
            return None
        length, _ = _HEADER.unpack(header)
        return self._reader.read(length)

    def send(self, kind: Kind, body: bytes = b"") -> None:
        self._socket.sendall(_HEADER.pack(len(body), kind) + body)
