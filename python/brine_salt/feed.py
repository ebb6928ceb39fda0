"""A service's events from the master's backlog. The other end is src/events/service-feed.ts."""

from __future__ import annotations

import collections
import os
import select
import socket
import struct
import time
from typing import Callable

NEXT, TAKEN, DONE, FAILED, HALTED, BEGUN, FINISHED = b"N", b"T", b"D", b"F", b"H", b"+", b"-"
_HALTED_SECONDS = 3600
_RECORD = struct.Struct(">HI")


class Feed:
    """The master keeps each event until it is confirmed."""

    def __init__(self, path: str, service: str, generation: int) -> None:
        self.sender = b""
        """Who fired the event that was read last."""
        self.postpones: Callable[[], bool] | None = None
        """For a service that gathers events and acts later: whether it holds some. It then confirms them itself."""
        self.is_reading = False
        """From the first read until the master says to halt."""
        self._address = path, f"{generation} {service}"
        self._socket: socket.socket | None = None
        self._batch: collections.deque[tuple[bytes, bytes]] = collections.deque()
        self._unconfirmed = 0
        self._has_asked = False
        os.register_at_fork(after_in_child=self.close)

    def recv(self, timeout: float | None = None) -> bytes | None:
        link = self._socket or self._connect()
        if not (self.postpones and self.postpones()):
            self.confirm()
        if not self._has_asked:
            self.say(DONE if self._batch else DONE + NEXT)
            self._has_asked = not self._batch
        ready = select.poll()
        ready.register(link, select.POLLIN)
        # Beside a batch, the only thing to read is the end of the stream, by which the master says to halt.
        wait_ms = 0 if self._batch else None if timeout is None else max(0, timeout) * 1000
        if ready.poll(wait_ms) and not self._read_batch(link):
            self.say(HALTED)
            self.is_reading = False
            time.sleep(_HALTED_SECONDS if timeout is None else max(0, timeout))
            return None
        if not self._batch:
            return None
        self.sender, event = self._batch.popleft()
        self._unconfirmed += 1
        if not self.postpones:
            self.confirm()
        return event

    def confirm(self) -> None:
        count, self._unconfirmed = self._unconfirmed, 0
        self.say(TAKEN * count)

    def say(self, words: bytes) -> None:
        if words and self._socket:
            self._socket.sendall(words)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._unconfirmed, self._has_asked = None, 0, False
        self.is_reading = False
        self._batch.clear()

    def _connect(self) -> socket.socket:
        path, service = self._address
        link = socket.socket(socket.AF_UNIX)
        link.connect(path)
        link.sendall(f"{service}\n".encode())
        self._socket, self.is_reading = link, True
        return link

    def _read_batch(self, link: socket.socket) -> bool:
        count = link.recv(1)
        if not count:
            return False
        self._has_asked = False
        for _ in range(count[0]):
            sender_length, event_length = _RECORD.unpack(_exactly(link, _RECORD.size))
            self._batch.append((_exactly(link, sender_length), _exactly(link, event_length)))
        return True


def _exactly(link: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        part = link.recv(length - len(data), socket.MSG_WAITALL)
        if not part:
            raise EOFError("the master closed the event feed")
        data += part
    return data
