"""Tells the master which runner and wheel functions run. The other end is src/jobs/running-runners.ts."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import threading
import uuid
from typing import Any, Iterator

from brine_salt import Load, Opts
from brine_salt.logs import send_record

_MAX_FIELD_CHARACTERS = 255
_MAX_ARGUMENT_CHARACTERS = 2000
_CREDENTIALS = {"key", "token", "eauth", "username", "password"}
_BACKGROUND_START_SECONDS = 10
_OWN_GROUP = os.getpgrp()

source = ""
"""Who starts the runners of this process."""
caller = ""
"""The address or the minion that asked for them, if one did."""
unfinished: set[object] = set()
"""What would be cut short if this process ended now."""
_background = threading.local()


@functools.lru_cache(maxsize=None)
def track_runners() -> None:
    """Every runner and wheel client goes through `low`. The schedule calls its functions itself."""
    import salt.client.mixins as mixins
    import salt.utils.jid
    import salt.utils.schedule
    import salt.utils.user

    run = mixins.SyncClientMixin.low
    start = mixins.AsyncClientMixin.asynchronous
    run_scheduled = salt.utils.schedule.Schedule.handle_func

    def low(client: Any, fun: str, low: Load, *args: Any, **kwargs: Any) -> Any:
        low = {"__jid__": salt.utils.jid.gen_jid(client.opts), **low}
        jid = low["__jid__"]
        tag = low.get("__tag__", f"salt/{client.tag_prefix}/{jid}")
        user = low.get("__user__", "UNKNOWN")
        with _running(client.opts, low, jid=jid, tag=tag, fun=f"{client.client}.{fun}", user=user):
            return run(client, fun, low, *args, **kwargs)

    def asynchronous(client: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns once the runner has left the process group and is reported. Its starter may be ended right after."""
        if not kwargs.get("local", True):
            return start(client, *args, **kwargs)
        reported, _background.pipe = os.pipe()
        try:
            try:
                started = start(client, *args, **kwargs)
            finally:
                os.close(vars(_background).pop("pipe"))
            waiting = select.poll()
            waiting.register(reported, select.POLLIN)
            waiting.poll(_BACKGROUND_START_SECONDS * 1000)
            return started
        finally:
            os.close(reported)

    def handle_func(schedule: Any, is_process: bool, func: str, data: Load, jid: str | None = None) -> Any:
        jid = jid or salt.utils.jid.gen_jid(schedule.opts)
        call = {"arg": data.get("args"), "kwarg": data.get("kwargs")}
        user = salt.utils.user.get_user()
        with _running(schedule.opts, call, jid=jid, tag=f"salt/run/{jid}", fun=f"runner.{func}", user=user):
            return run_scheduled(schedule, is_process, func, data, jid)

    mixins.SyncClientMixin.low = low
    mixins.AsyncClientMixin.asynchronous = asynchronous
    salt.utils.schedule.Schedule.handle_func = handle_func


@contextlib.contextmanager
def _running(opts: Opts, call: Load, **facts: object) -> Iterator[None]:
    key, pid, group = uuid.uuid4().hex, os.getpid(), os.getpgrp()
    texts = {name: str(fact)[:_MAX_FIELD_CHARACTERS] for name, fact in {**facts, "id": opts["id"]}.items()}
    unfinished.add(key)
    runner = {**texts, "source": source, "pid": pid, "group": group * (group != _OWN_GROUP)}
    _report({"key": key, "runner": runner, "audit": _for_audit(call)})
    if "pipe" in vars(_background):
        pipe = vars(_background).pop("pipe")
        with contextlib.suppress(OSError):  # The starter has stopped waiting.
            os.write(pipe, b".")
        os.close(pipe)
    try:
        yield
    finally:
        if os.getpid() == pid:  # Not in a fork of the runner that leaves by an exception.
            _report({"key": key})
        unfinished.discard(key)


def _for_audit(call: Load) -> Load:
    """Clients put a function's arguments under `arg` and `kwarg`, or beside their own fields."""
    named = {**call, **(call["kwarg"] if isinstance(call.get("kwarg"), dict) else {})}
    named = {
        str(name): value
        for name, value in named.items()
        if name not in ("fun", "cmd", "kwarg", *_CREDENTIALS) and not str(name).startswith("__")
    }
    target = named.get("tgt", named.get("match"))
    return {
        "caller": caller[:_MAX_FIELD_CHARACTERS],
        "target": None if target is None else str(target)[:_MAX_FIELD_CHARACTERS],
        "targetType": str(named.get("tgt_type", "glob"))[:_MAX_FIELD_CHARACTERS],
        "arguments": repr(named)[:_MAX_ARGUMENT_CHARACTERS],
    }


def _report(report: Load) -> None:
    send_record({"report": report})
