"""A bounded cache, and stamps that tell whether what it was filled from has changed."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from typing import Generic, Hashable, Iterable, Optional, Tuple, TypeVar

T = TypeVar("T")

MIB = 1024 * 1024
_BYTES_PER_ENTRY = 500
# File times move in ticks: a few milliseconds on most file systems, up to two seconds on old ones.
_FINE_TICK_NS = 25_000_000
_COARSE_TICK_NS = 2_000_000_000

Stamps = Tuple[Optional[Tuple[int, int, int, int, int]], ...]


class Cache(Generic[T]):
    """Drops what was used longest ago. It has no lock, since Salt forks while its threads run."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: T, size: int) -> None:
        """`size` is about the bytes of the key and the value together."""
        size += _BYTES_PER_ENTRY
        if size > self._max_bytes:
            return
        _, replaced = self._entries.pop(key, (None, 0))
        self._entries[key] = value, size
        self._bytes += size - replaced
        while self._bytes > self._max_bytes:
            _, (_, dropped) = self._entries.popitem(last=False)
            self._bytes -= dropped


def stamps_of(paths: Iterable[str], read_at_ns: int | None = None) -> Stamps | None:
    """Differs after any change to one of the paths. For what has been read already, give the time when that began.

    None if a path cannot be looked at, or changed so lately that a second change could leave its times as they are.
    """
    now = read_at_ns or time.time_ns()
    stamps: list[tuple[int, int, int, int, int] | None] = []
    for path in paths:
        try:
            stats = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            stamps.append(None)
            continue
        except OSError:
            return None
        # The change time counts, since `rsync -t` and `cp -p` keep the other.
        changed = stats.st_ctime_ns
        if now - changed < (_FINE_TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS):
            return None
        stamps.append((stats.st_dev, stats.st_ino, stats.st_size, stats.st_mtime_ns, changed))
    return tuple(stamps)
