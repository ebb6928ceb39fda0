"""Keeps the long-running parts of a Salt master going, each in a process of its own."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import signal
import sys
import time
from typing import Any, Callable

import salt.engines
import salt.payload
import salt.utils.event
import salt.utils.process

from brine_salt import Opts, loops
from brine_salt.channel import Channel, Kind
from brine_salt.feed import Feed
from brine_salt.reactions import ReactionPool
from brine_salt.subscriber import confirm_on_flush, read_from_feed

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_MAX_RESTART_DELAY_SECONDS = 60
_STOP_SECONDS = 3

Report = Callable[[str, str], None]


class _Service:
    def __init__(self, name: str, create: Callable[[], Any], report: Report) -> None:
        self.name = name
        self.process: Any = None
        self._create = create
        self._report = report
        self._started_at = 0.0
        self._start_at = 0.0
        self._delay_seconds = 0.5

    def tend(self) -> None:
        now = time.monotonic()
        if self.process is None and now >= self._start_at:
            self._report(self.name, "running")
            if self.name in loops.LOOPS:
                self._report(self.name, "resting")
            self.process, self._started_at = self._create(), now
            with salt.utils.process.default_signals(signal.SIGINT, signal.SIGTERM):
                self.process.start()
        elif self.process is not None and not self.process.is_alive():
            status, self.process = self.process.exitcode, None
            if status == loops.RENEW:
                return
            ran_well = now - self._started_at > _MAX_RESTART_DELAY_SECONDS
            self._delay_seconds = 1 if ran_well else min(self._delay_seconds * 2, _MAX_RESTART_DELAY_SECONDS)
            self._start_at = now + self._delay_seconds
            log.error("%s ended with status %s, and starts again in %d s", self.name, status, self._delay_seconds)
            self._report(self.name, "ended")


def supervise(channel: Channel, opts: Opts, wanted: list[str]) -> None:
    def report(name: str, state: str, seconds: float = 0) -> None:
        channel.send(Kind.SERVICE, salt.payload.dumps({"name": name, "state": state, "seconds": int(seconds)}))

    def rest(name: str, seconds: float) -> None:
        report(name, "resting", seconds)
        time.sleep(seconds)

    def looping(name: str) -> Callable[[], Any]:
        arguments = (opts, lambda: report(name, "updated"), functools.partial(rest, name))
        return lambda: salt.utils.process.SignalHandlingProcess(target=loops.LOOPS[name], args=arguments, name=name)

    creators = {name: looping(name) for name in wanted if name in loops.LOOPS}
    if "event_return" in wanted:
        creators["event_return"] = lambda: salt.utils.event.EventReturn(opts, name="event_return")
    creators.update(_engines(opts, wanted, report))
    for name in creators.keys() - loops.LOOPS.keys():
        creators[name] = functools.partial(_with_feed, creators[name], name, opts)
    services = [_Service(name, create, report) for name, create in creators.items()]

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    channel.send(Kind.READY)
    try:
        while True:
            for service in services:
                service.tend()
            rest("supervisor", _POLL_SECONDS)
    finally:
        _stop([service.process for service in services if service.process is not None])


def _with_feed(create: Callable[[], Any], name: str, opts: Opts) -> Any:
    process = create()
    run = process.run

    def run_with_feed() -> None:
        feed = Feed(os.path.join(opts["sock_dir"], "brine_events.ipc"), name)
        read_from_feed(feed)
        if name == "event_return":
            confirm_on_flush(feed, process)
        elif name == "engine reactor":
            salt.utils.process.ThreadPool = functools.partial(ReactionPool, feed)
        try:
            run()
        finally:
            # If an event ended the service, its successor must not get that event and end too.
            with contextlib.suppress(OSError):
                feed.confirm()

    process.run = run_with_feed
    return process


def _stop(processes: list[Any]) -> None:
    """SIGTERM first, on which event_return writes out its queue."""
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()


def _engines(opts: Opts, wanted: list[str], report: Report) -> dict[str, Callable[[], Any]]:
    written = opts.get("engines") or []
    entries = [{name: settings} for name, settings in written.items()] if isinstance(written, dict) else list(written)
    if opts.get("reactor") and "reactor" not in map(_engine_name, entries):
        entries.append({"reactor": {}})

    creators: dict[str, Callable[[], Any]] = {}
    names: list[str] = []
    for number, entry in enumerate(entries, 1):
        name = f"engine {_engine_name(entry)}"
        if name in names:
            name = f"{name} ({number})"
        names.append(name)
        if "engines" not in wanted and name not in wanted:
            continue
        collector = _Collector()
        salt.engines.start_engines({**opts, "engines": [entry]}, collector)
        if collector.create:
            creators[name] = collector.create
        else:
            log.error("Salt cannot load the %s", name)
            report(name, "unavailable")
    return creators


def _engine_name(entry: Any) -> str:
    return str(next(iter(entry)) if isinstance(entry, dict) else entry)


class _Collector:
    """Takes the place of Salt's process manager, which restarts without a word and without backing off."""

    create: Callable[[], Any] | None = None

    def add_process(self, process_class: Any, args: tuple[Any, ...], name: str) -> None:
        self.create = lambda: process_class(*args, name=name)
