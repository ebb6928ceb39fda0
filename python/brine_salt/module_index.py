"""Spares Salt's loaders from listing the same folders again and again.

For each pillar Salt builds a dozen loaders, and each works out twice which file holds which module. That is most of
what a pillar costs. Only this index of file names is shared. Loaders, modules and their data stay apart for each
minion, as on a stock master.
"""

from __future__ import annotations

import copy
import os
import time
from typing import Any, Hashable, NamedTuple

import salt.loader.lazy

# A folder's time stamp misses some changes, such as a package that gains its __init__.py.
_MAX_AGE_SECONDS = 10
# A folder can change twice within one tick of its time stamp.
_SETTLE_SECONDS = 2
_MAX_INDEXES = 256


class _Index(NamedTuple):
    stamps: list[float]
    expires_at: float
    files: Any


_indexes: dict[Hashable, _Index] = {}


def remember_module_folders() -> None:
    loader_class = salt.loader.lazy.LazyLoader
    scan = loader_class._refresh_file_mapping

    def scan_unless_known(loader: Any) -> None:
        folders = loader.module_dirs
        # With no folders, the scan only settles which suffixes count, and the index depends on those.
        loader.module_dirs = []
        try:
            scan(loader)
        finally:
            loader.module_dirs = folders
        key = (
            tuple(folders),
            tuple(loader.suffix_order),
            frozenset(loader.disabled),
            tuple(loader.static_modules),
            tuple(loader.opts.get("optimization_order", ())),
        )
        stamps = [_changed_at(folder) for folder in folders]
        known = _indexes.get(key)
        if known and known.stamps == stamps and time.monotonic() < known.expires_at:
            loader.file_mapping = copy.copy(known.files)
            return
        scan(loader)
        if len(_indexes) >= _MAX_INDEXES:
            _indexes.clear()
        if max(stamps, default=0) < time.time() - _SETTLE_SECONDS:
            _indexes[key] = _Index(stamps, time.monotonic() + _MAX_AGE_SECONDS, copy.copy(loader.file_mapping))

    loader_class._refresh_file_mapping = scan_unless_known


def _changed_at(folder: str) -> float:
    try:
        return os.stat(folder).st_ctime
    except OSError:
        return 0
