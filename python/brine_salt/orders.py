"""How the supervisor reaches a running service: with new options, or to say that its work is coming to an end."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import signal
import threading
import time
from typing import Any, NamedTuple, Union

import salt.utils.schedule

from brine_salt import Load, Opts, tracking
from brine_salt.feed import Feed
from brine_salt.startup import adopt_setup

_POLL_SECONDS = 0.1
_HALT_SECONDS = 30
_EXIT_SECONDS = 3


class Update(NamedTuple):
    setup: Load
    changed: Opts
    removed: list[str]

    def apply(self, opts: Opts) -> None:
        adopt_setup(self.setup)
        opts.update(self.changed)
        for name in self.removed:
            opts.pop(name, None)


RETIRE = "retire"
"""End, once the event in hand and every runner are finished."""
PAUSE = "pause"
"""Start no more scheduled jobs."""
Order = Union[Update, str]


class Orders:
    """Made before the service's process is forked."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = multiprocessing.Pipe(duplex=False)
        self._unsent: queue.SimpleQueue[Order | None] = queue.SimpleQueue()

    def open(self) -> None:
        """In the supervisor, after the fork. A thread sends, so that a frozen service holds up nothing."""
        self._incoming.close()
        threading.Thread(target=self._send_all, daemon=True).start()

    def send(self, order: Order) -> None:
        self._unsent.put(order)

    def close(self) -> None:
        self._unsent.put(None)

    def follow(self, opts: Opts, feed: Feed | None) -> None:
        """In the service."""
        threading.Thread(target=self._obey, args=(opts, feed), daemon=True).start()

    def _send_all(self) -> None:
        with self._outgoing, contextlib.suppress(OSError):  # The service has ended.
            for order in iter(self._unsent.get, None):
                self._outgoing.send(order)

    def _obey(self, opts: Opts, feed: Feed | None) -> None:
        while True:
            order: Any = self._incoming.recv()
            if order == RETIRE:
                _retire(feed)
            elif order == PAUSE:
                salt.utils.schedule.Schedule.eval = lambda *_args, **_kwargs: None
            else:
                order.apply(opts)


def _retire(feed: Feed | None) -> None:
    give_up_at = time.monotonic() + _HALT_SECONDS
    # The feed first: once it has halted, nothing is added to what is unfinished.
    while (feed and feed.is_reading and time.monotonic() < give_up_at) or tracking.unfinished:
        if tracking.unfinished:
            give_up_at = time.monotonic() + _HALT_SECONDS
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_EXIT_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
