"""Answers the master's calls, one at a time. The master has authenticated every minion that a call names."""

from __future__ import annotations

import logging
from functools import cached_property
from typing import Any, Callable

import salt.payload

from brine_salt import Load, Opts
from brine_salt.channel import Channel, Kind
from brine_salt.files import Files
from brine_salt.job_cache import JobCache
from brine_salt.logins import Logins
from brine_salt.logs import on_behalf_of
from brine_salt.pillar import Pillars
from brine_salt.runners import Runners
from brine_salt.tops import Tops

log = logging.getLogger(__name__)


class _Parts:
    """Each is built on first use, since most workers only ever need one."""

    def __init__(self, channel: Channel, opts: Opts) -> None:
        self._channel = channel
        self._opts = opts

    @cached_property
    def pillars(self) -> Pillars:
        return Pillars(self._opts, lambda source: self._channel.send(Kind.PROGRESS, source.encode(errors="replace")))

    @cached_property
    def files(self) -> Files:
        return Files(self._opts)

    @cached_property
    def tops(self) -> Tops:
        return Tops(self._opts)

    @cached_property
    def logins(self) -> Logins:
        return Logins(self._opts)

    @cached_property
    def runners(self) -> Runners:
        return Runners(self._opts)

    @cached_property
    def job_cache(self) -> JobCache:
        return JobCache(self._opts)


def _run_for_client(parts: _Parts, call: Load) -> Load:
    return parts.runners.for_client(call["name"], call["load"], call["holds_master_key"], call["address"])


_CALLS: dict[str, Callable[[_Parts, Load], Any]] = {
    "pillar": lambda parts, call: parts.pillars.compile(call["minion"], call["load"]),
    "files": lambda parts, call: parts.files.answer(call["command"], call["load"]),
    "tops": lambda parts, call: parts.tops.gather(call["minion"], call["load"]),
    "eauth": lambda parts, call: parts.logins.permissions(call["load"]),
    "mk_token": lambda parts, call: parts.logins.make_token(call["load"]),
    "get_token": lambda parts, call: parts.logins.read_token(call["load"]),
    "runner": _run_for_client,
    "wheel": _run_for_client,
    "minion_runner": lambda parts, call: parts.runners.for_minion(call["minion"], call["load"]),
    "save_job": lambda parts, call: parts.job_cache.save_job(call["jid"], call["load"], call["minions"]),
    "save_return": lambda parts, call: parts.job_cache.save_return(call["load"]),
}


def serve(channel: Channel, opts: Opts) -> None:
    parts = _Parts(channel, opts)
    channel.send(Kind.READY)
    while (request := channel.receive()) is not None:
        try:
            kind, body = _answer(parts, salt.payload.loads(request))
        except Exception:  # Python cannot hold all that msgpack can say, such as a map as a key.
            kind, body = Kind.FAILURE, b"an error on reading the request"
        channel.send(kind, body)


def _answer(parts: _Parts, call: Load) -> tuple[Kind, bytes]:
    token = call["load"].get("token")
    with on_behalf_of(call.get("minion"), token if isinstance(token, str) else None):
        try:
            return Kind.ANSWER, salt.payload.dumps(_CALLS[call["name"]](parts, call))
        except (Exception, SystemExit) as error:  # The site's own code runs here, and may raise anything.
            log.exception("The %s call failed", call["name"])
            return Kind.FAILURE, type(error).__name__.encode()
