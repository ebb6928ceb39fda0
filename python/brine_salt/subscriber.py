"""Makes Salt's own code read a service's feed in place of the event bus."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import threading
import traceback
import weakref
from typing import Any, Callable

import salt.utils.event

from brine_salt.feed import DONE, FAILED, Feed

# These wait for the answers to their own jobs, on the live bus.
_CLIENTS = ("salt.client", "salt.runner", "salt.wheel", "salt.cli")
_CLOSE_NOTICED_SECONDS = 1

Handler = Callable[[bytes], Any]


class _Subscriber:
    """The feed as one SaltEvent holds it. An engine may close that, and go on reading with another."""

    def __init__(self, feed: Feed, loop: Any) -> None:
        self.recv = self.read = self._read = feed.recv  # Salt 3006 uses the last two.
        self._feed = feed
        self._loop = loop
        self._is_pumped = False
        self._is_closed = False

    def on_recv(self, handler: Handler) -> None:
        self._is_pumped = True
        threading.Thread(target=self._pump, args=(handler,), daemon=True).start()

    def read_async(self, handler: Handler) -> Any:
        """Salt 3006's name, whose callers may wait for ever on the result."""
        from salt.ext.tornado.concurrent import Future

        self.on_recv(handler)
        return Future()

    def close(self) -> None:
        self._is_closed = True
        if not self._is_pumped:
            self._leave()

    def _leave(self) -> None:
        self._feed.confirm()
        self._feed.say(DONE)
        self._feed.close()

    def _pump(self, handler: Handler) -> None:
        handled = threading.Semaphore(0)

        def handle(event: bytes) -> None:
            try:
                outcome = handler(event)
                if inspect.iscoroutine(outcome):
                    schedule((lambda: outcome) if is_tornado else (lambda: asyncio.ensure_future(outcome)))
            finally:
                handled.release()

        is_tornado = hasattr(self._loop, "add_callback")
        schedule = self._loop.add_callback if is_tornado else self._loop.call_soon_threadsafe
        while not self._is_closed:
            event = self._feed.recv(_CLOSE_NOTICED_SECONDS)
            if event is not None:
                schedule(handle, event)
                handled.acquire()
        self._leave()


def read_from_feed(feed: Feed) -> None:
    """In this process, the first SaltEvent that is read gets the feed, until it is closed."""
    pid = os.getpid()
    holders: weakref.WeakSet[_Subscriber] = weakref.WeakSet()

    def adopting(read: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(read)
        def adopt_and_read(event: Any, *args: Any, **kwargs: Any) -> Any:
            if not holders and os.getpid() == pid and _is_on_master_bus(event) and not _is_in_client():
                event.close_pub()
                event.subscriber, event.cpub = _Subscriber(feed, event.io_loop), True
                holders.add(event.subscriber)
            return read(event, *args, **kwargs)

        return adopt_and_read

    salt_event = salt.utils.event.SaltEvent
    for name in ("_get_event", "get_event_block", "get_event_noblock", "set_event_handler"):
        setattr(salt_event, name, adopting(getattr(salt_event, name)))


def _is_on_master_bus(event: Any) -> bool:
    """An engine may also listen to the bus of a minion on this host. Salt 3006 tells only by the socket."""
    return getattr(event, "node", None) == "master" or "master_event_pub" in str(getattr(event, "puburi", ""))


def _is_in_client() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith(_CLIENTS) for module in modules)


def confirm_on_flush(feed: Feed, service: Any) -> None:
    """Under `event_return_queue`, the events that Salt has gathered stay with the master until they are written."""
    flush, returners = service.flush_events, service.minion.returners

    def confirm_and_flush() -> None:
        feed.confirm()
        flush()
        feed.say(DONE)

    def write(name: str, events: Any) -> None:
        try:
            returners[name](events)
        except Exception:  # Salt logs it and goes on. Some may have been written, so none is tried again.
            feed.say(FAILED)
            raise

    written = service.opts["event_return"]
    names = [f"{name}.event_return" for name in (written if isinstance(written, list) else [written])]
    service.minion.returners = {name: functools.partial(write, name) for name in names if name in returners}
    service.flush_events = confirm_and_flush
    feed.postpones = lambda: bool(service.event_queue)
