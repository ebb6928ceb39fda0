"""Sends Salt's log records to brine-master, which writes them to its own log."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
from typing import Iterator, Mapping

from brine_salt.channel import LOG_FD

# Several processes share the socket, and only a write of modest size stays in one piece.
_MAX_MESSAGE_CHARACTERS = 4000

# A render error quotes the lines around the fault, in Salt's form or PyYAML's. In a pillar file those are secrets.
_QUOTED_SOURCE = re.compile(r"(; line \d+)\n\n.*|(, line \d+, column \d+):\n.*", re.DOTALL)
# These quote the value itself: to YAML, a password that starts with "!" is a tag.
_QUOTED_VALUE = re.compile(
    r"(Unable to load (?:json|yaml) from )(?s:.*?)(?=; line \d+|\Z)"
    r"|(for the tag |undefined alias |duplicate anchor |unacceptable key |with base \d+: |string to float: ).*"
)
# The whole text of the KeyError for a `!!bool` is the value.
_BAD_BOOLEAN = re.compile(r"(render error:\n)(?s:.*)in construct_yaml_bool\n(?s:.*)")


def _without_quoted_source(message: str) -> str:
    message = _BAD_BOOLEAN.sub(r"\1a value with the tag !!bool is no boolean", message)
    return _QUOTED_VALUE.sub(r"\1\2<hidden>", _QUOTED_SOURCE.sub(r"\1\2", message))


class _Forwarder(logging.Handler):
    minion: str | None = None
    token: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except (TypeError, ValueError):
            message = str(record.msg)  # The arguments do not fit the format.
        if self.token:
            message = message.replace(self.token, "<token>")
        line = {
            "level": record.levelno,
            "logger": record.name,
            "minion": self.minion,
            "message": _without_quoted_source(message)[:_MAX_MESSAGE_CHARACTERS],
        }
        send_record(line)


def send_record(record: Mapping[str, object]) -> None:
    """The other end is src/workers/python-process.ts."""
    with contextlib.suppress(OSError):  # The master is gone, and this process is about to follow.
        os.write(LOG_FD, json.dumps(record).encode() + b"\n")


# Below this level Salt logs whole pillars.
_forwarder = _Forwarder(logging.INFO)


def forward_logs() -> None:
    logging.root.addHandler(_forwarder)


@contextlib.contextmanager
def on_behalf_of(minion: str | None, token: str | None) -> Iterator[None]:
    """Records made meanwhile name the minion, and do not show the token."""
    _forwarder.minion, _forwarder.token = minion, token
    try:
        yield
    finally:
        _forwarder.minion = _forwarder.token = None
