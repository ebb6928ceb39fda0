"""Gives a service its events from the master's backlog. The other end is src/workers/event-feed.ts."""

from __future__ import annotations

import collections
import functools
import os
import select
import socket
import struct
import time
import traceback
import weakref
from typing import Any, Callable

import salt.utils.event

NEXT, TAKEN, DONE, HALTED, BEGUN, FINISHED = b"N", b"T", b"D", b"H", b"+", b"-"
_HALTED_SECONDS = 3600
_RECORD = struct.Struct(">HI")
# These wait for the answers to their own jobs, on the live bus.
_CLIENTS = ("salt.client", "salt.runner", "salt.wheel", "salt.cli")


class Feed:
    """Stands in for the subscriber of a SaltEvent. The master keeps each event until it is confirmed."""

    def __init__(self, path: str, service: str) -> None:
        self.sender = b""
        """Who fired the event that was read last."""
        self.postpones: Callable[[], bool] | None = None
        """For a service that gathers events and acts later: whether it holds some. It then confirms them itself."""
        self._address = path, service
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
        self._batch.clear()

    def _connect(self) -> socket.socket:
        path, service = self._address
        link = socket.socket(socket.AF_UNIX)
        link.connect(path)
        link.sendall(f"{service}\n".encode())
        self._socket = link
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


class _Subscriber:
    """The feed as one SaltEvent holds it. An engine may close that, and go on reading with another."""

    def __init__(self, feed: Feed) -> None:
        self.recv = self.read = self._read = feed.recv  # Salt 3006 uses the last two.
        self._feed = feed

    def close(self) -> None:
        self._feed.confirm()
        self._feed.say(DONE)
        self._feed.close()


def read_from_feed(feed: Feed) -> None:
    """In this process, the first SaltEvent that is read gets the feed in place of the bus, until it is closed."""
    pid = os.getpid()
    holders: weakref.WeakSet[_Subscriber] = weakref.WeakSet()

    def adopting(read: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(read)
        def adopt_and_read(event: Any, *args: Any, **kwargs: Any) -> Any:
            if not holders and os.getpid() == pid and _is_on_master_bus(event) and not _is_in_client():
                event.close_pub()
                event.subscriber, event.cpub = _Subscriber(feed), True
                holders.add(event.subscriber)
            return read(event, *args, **kwargs)

        return adopt_and_read

    salt_event = salt.utils.event.SaltEvent
    for name in ("_get_event", "get_event_block", "get_event_noblock"):
        setattr(salt_event, name, adopting(getattr(salt_event, name)))


def _is_on_master_bus(event: Any) -> bool:
    """An engine may also listen to the bus of a minion on this host. Salt 3006 tells only by the socket."""
    return getattr(event, "node", None) == "master" or "master_event_pub" in str(getattr(event, "puburi", ""))


def _is_in_client() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith(_CLIENTS) for module in modules)


def confirm_on_flush(feed: Feed, returner: Any) -> None:
    """Under `event_return_queue`, the events that Salt has gathered stay with the master until they are written."""
    flush = returner.flush_events

    def confirm_and_flush() -> None:
        feed.confirm()
        flush()
        feed.say(DONE)

    feed.postpones = lambda: bool(returner.event_queue)
    returner.flush_events = confirm_and_flush
