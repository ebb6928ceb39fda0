"""The threads on which the reactor runs runner and wheel functions."""

from __future__ import annotations

import collections
import functools
import logging
import threading
import time
from typing import Any, Callable

from brine_salt import tracking
from brine_salt.feed import BEGUN, FINISHED, Feed

log = logging.getLogger(__name__)

_THREAD_WAIT_SECONDS = 5


class ReactionPool:
    """
    Takes the place of Salt's pool, which drops reactions once `reactor_worker_hwm` of them wait.

    The reactor waits for a free thread, so that the backlog stays with the master, where it outlives this process.
    When every thread is on something long, reactions that need no thread must not wait for that. Then up to the
    high-water mark of them queue here, and their senders are served round-robin.
    """

    def __init__(self, feed: Feed, num_threads: int, queue_size: int = 0) -> None:
        self._feed = feed
        self._threads = num_threads
        self._max_waiting = queue_size or float("inf")
        self._waiting: dict[bytes, collections.deque[Callable[[], Any]]] = {}
        self._unfinished = 0
        self._full_at = 0.0
        self._change = threading.Condition()
        for _ in range(num_threads):
            threading.Thread(target=self._work, daemon=True).start()

    def fire_async(self, func: Callable[..., Any], args: Any = None, kwargs: Any = None) -> bool:
        with self._change:
            timeout = self._full_at + _THREAD_WAIT_SECONDS - time.monotonic()
            self._change.wait_for(lambda: self._unfinished < self._threads, timeout)
            self._change.wait_for(lambda: self._unfinished < self._threads + self._max_waiting)
            self._unfinished += 1
            if self._unfinished == self._threads:
                self._full_at = time.monotonic()
            self._feed.say(BEGUN)
            reaction = functools.partial(func, *(args or ()), **(kwargs or {}))
            tracking.unfinished.add(reaction)
            self._waiting.setdefault(self._feed.sender, collections.deque()).append(reaction)
            self._change.notify_all()
        return True

    def _work(self) -> None:
        while True:
            reaction = self._next()
            try:
                reaction()
            except (Exception, SystemExit) as error:  # From 3008.7 on, a runner's exit gets this far.
                log.error("A runner or wheel reaction raised %s", type(error).__name__)
            with self._change:
                self._unfinished -= 1
                self._feed.say(FINISHED)
                tracking.unfinished.discard(reaction)
                self._change.notify_all()

    def _next(self) -> Callable[[], Any]:
        with self._change:
            self._change.wait_for(lambda: self._waiting)
            sender = next(iter(self._waiting))
            reactions = self._waiting.pop(sender)
            reaction = reactions.popleft()
            if reactions:
                self._waiting[sender] = reactions
            return reaction
