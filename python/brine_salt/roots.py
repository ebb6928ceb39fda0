"""Keeps Salt from taking a root that it cannot read for an empty one, and from waiting on it for ever."""

from __future__ import annotations

import errno
import functools
import os
import stat
import threading
import time
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any, Callable, TypeVar

import salt.config

T = TypeVar("T")

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_GLOB_SECONDS = 2
_hung_until: dict[str, float] = {}


class UnreadableError(Exception):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path} {problem}")
        self.path = path
        self.problem = problem


def within(seconds: float, work: Callable[[], T]) -> Future[T]:
    """Raises `concurrent.futures.TimeoutError`, and leaves the work to a thread, if it takes longer."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    future.exception(seconds)
    return future


def is_file(path: str, wait_seconds: float | None) -> bool:
    """Whether a file is there. Raises `UnreadableError` if that cannot be told, or if it cannot be read."""
    if wait_seconds is None:
        return _read_if_file(path)
    # The calls that were queued behind the first must not each wait as long.
    if time.monotonic() >= _hung_until.get(path, 0):
        try:
            return within(wait_seconds, lambda: _read_if_file(path)).result()
        except FutureTimeout:
            _hung_until[path] = time.monotonic() + wait_seconds
    raise UnreadableError(path, f"has not answered for {wait_seconds:g} s")


def _read_if_file(path: str) -> bool:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb") as file:
            file.read()
    except OSError as error:
        if error.errno in _ABSENT:
            return False
        raise UnreadableError(path, f"cannot be read ({errno.errorcode.get(error.errno or 0)})") from None
    return True


def limit_glob_expansion() -> None:
    """A glob on a mount that hangs must not stop the start. The master sends the folders along with each call."""
    expand = salt.config._expand_glob_path

    def expand_in_time(roots: list[str]) -> list[Any]:
        folders = []
        for root in roots:
            try:
                folders += within(_GLOB_SECONDS, functools.partial(expand, [root])).result()
            except FutureTimeout:
                folders.append(root)
        return folders

    salt.config._expand_glob_path = expand_in_time
