"""Keeps the long-running parts of a Salt master going, each in a process of its own."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import queue
import signal
import sys
import threading
import time
from typing import Any, Callable, Iterator

import salt.engines
import salt.payload
import salt.utils.event
import salt.utils.process

from brine_salt import Load, Opts, loops, tracking
from brine_salt.channel import Channel, Kind
from brine_salt.feed import Feed
from brine_salt.orders import PAUSE, RETIRE, Order, Orders, Update
from brine_salt.reactions import ReactionPool
from brine_salt.startup import adopt_setup, master_options
from brine_salt.subscriber import confirm_on_flush, read_from_feed

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_MAX_RESTART_DELAY_SECONDS = 60
_STOP_SECONDS = 3
_REACTOR = "engine reactor"

Report = Callable[[str, str], None]


class _Service:
    def __init__(self, name: str, create: Callable[[Orders], Any], report: Report) -> None:
        self.name = name
        self.process: Any = None
        self.create = create
        self._orders: Orders | None = None
        self._report = report
        self._started_at = 0.0
        self._start_at = 0.0
        self._delay_seconds = 0.5

    def order(self, order: Order) -> None:
        if self._orders:
            self._orders.send(order)

    def reap(self) -> int | None:
        """The exit status, if the process has just ended."""
        if self.process is None or self._orders is None or self.process.is_alive():
            return None
        status: int = self.process.exitcode
        self._orders.close()
        self.process = self._orders = None
        return status

    def tend(self) -> None:
        now = time.monotonic()
        if self.process is None and now >= self._start_at:
            self._report(self.name, "running")
            if self.name in loops.LOOPS:
                self._report(self.name, "resting")
            self._orders = Orders()
            self.process, self._started_at = self.create(self._orders), now
            with salt.utils.process.default_signals(signal.SIGINT, signal.SIGTERM):
                self.process.start()
            self._orders.open()
        elif (status := self.reap()) not in (None, loops.RENEW):
            ran_well = now - self._started_at > _MAX_RESTART_DELAY_SECONDS
            self._delay_seconds = 1 if ran_well else min(self._delay_seconds * 2, _MAX_RESTART_DELAY_SECONDS)
            self._start_at = now + self._delay_seconds
            log.error("%s ended with status %s, and starts again in %d s", self.name, status, self._delay_seconds)
            self._report(self.name, "ended")


class _Supervisor:
    def __init__(self, channel: Channel, opts: Opts, setup: Load) -> None:
        self._channel = channel
        self._opts = opts
        self._setup = setup
        self._services: dict[str, _Service] = {}
        self._retired: list[_Service] = []
        self._is_stopping = False
        self._add_missing(self._creators())

    def run(self) -> None:
        messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def read() -> None:
            for message in iter(self._channel.receive, None):
                messages.put(message)

        threading.Thread(target=read, daemon=True).start()
        try:
            while True:
                self._tend()
                self._report("supervisor", "resting")
                try:
                    message = messages.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                self._obey(salt.payload.loads(message))
        finally:
            _stop([its.process for its in (*self._services.values(), *self._retired) if its.process is not None])

    def _tend(self) -> None:
        self._retired = [service for service in self._retired if service.reap() is None]
        # Two of one engine may need the same port. The reactor cannot wait, since a runner may take hours.
        waiting = {service.name for service in self._retired} - {_REACTOR}
        for name, service in self._services.items():
            # During a stop none starts again: the master ends an overdue runner by killing its process.
            if name not in waiting and not self._is_stopping:
                service.tend()

    def _obey(self, message: Load) -> None:
        if message.get("stopping"):
            self._is_stopping = True
            if "schedule" in self._services:
                self._services["schedule"].order(PAUSE)
        else:
            self._reload(message)
            self._report("supervisor", "reloaded")

    def _reload(self, setup: Load) -> None:
        """An engine has copied its options, so it is replaced. The schedule and the rest go on, with their timers."""
        self._setup = setup
        adopt_setup(setup)
        before, after = self._opts, master_options()
        changed = {name: value for name, value in after.items() if name not in before or before[name] != value}
        update = Update(setup, changed, list(before.keys() - after.keys()))
        update.apply(self._opts)
        creators = self._creators()
        for name, service in list(self._services.items()):
            if name in creators and name not in setup["replaced"]:
                service.create = creators[name]
                service.order(update)
                continue
            del self._services[name]
            if service.process is not None:
                service.order(RETIRE)
                self._retired.append(service)
            if name not in creators:
                self._report(name, "removed")
        self._add_missing(creators)

    def _add_missing(self, creators: dict[str, Callable[[Orders], Any]]) -> None:
        for name, create in creators.items():
            self._services.setdefault(name, _Service(name, create, self._report))

    def _creators(self) -> dict[str, Callable[[Orders], Any]]:
        opts, wanted = self._opts, self._setup["services"]
        creators = {name: functools.partial(self._create_loop, name) for name in wanted if name in loops.LOOPS}
        if "event_return" in wanted:
            creators["event_return"] = functools.partial(salt.utils.event.EventReturn, opts, name="event_return")
        plain: dict[str, Callable[[], Any]] = {**creators, **_engines(opts, wanted, self._report)}
        return {name: functools.partial(self._connected, create, name) for name, create in plain.items()}

    def _create_loop(self, name: str) -> Any:
        def rest(seconds: float) -> None:
            self._report(name, "resting", seconds)
            time.sleep(seconds)

        arguments = (self._opts, lambda: self._report(name, "updated"), rest)
        return salt.utils.process.SignalHandlingProcess(target=loops.LOOPS[name], args=arguments, name=name)

    def _connected(self, create: Callable[[], Any], name: str, orders: Orders) -> Any:
        """The service's process, made to follow the supervisor's orders and to read its events from the master."""
        process = create()
        run = process.run

        def run_connected() -> None:
            tracking.source = "reactor" if name == _REACTOR else name
            path = os.path.join(self._opts["sock_dir"], "brine_events.ipc")
            feed = None if name in loops.LOOPS else Feed(path, name, self._setup["generation"])
            orders.follow(self._opts, feed)
            with _reading(feed, name, process) if feed else contextlib.nullcontext():
                run()

        process.run = run_connected
        return process

    def _report(self, name: str, state: str, seconds: float = 0) -> None:
        self._channel.send(Kind.SERVICE, salt.payload.dumps({"name": name, "state": state, "seconds": int(seconds)}))


def supervise(channel: Channel, opts: Opts, setup: Load) -> None:
    tracking.track_runners()
    supervisor = _Supervisor(channel, opts, setup)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    channel.send(Kind.READY)
    supervisor.run()


@contextlib.contextmanager
def _reading(feed: Feed, name: str, process: Any) -> Iterator[None]:
    read_from_feed(feed)
    if name == "event_return":
        confirm_on_flush(feed, process)
    elif name == _REACTOR:
        salt.utils.process.ThreadPool = functools.partial(ReactionPool, feed)
    try:
        yield
    finally:
        # If an event ended the service, its successor must not get that event and end too.
        with contextlib.suppress(OSError):
            feed.confirm()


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
