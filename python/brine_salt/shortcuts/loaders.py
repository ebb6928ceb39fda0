"""Spares Salt's loaders from finding and reading the same modules again and again.

For each pillar Salt builds a dozen loaders. Each works out twice which file holds which module, and reads the code of
those that it needs. Only the index of file names and the code are shared: every loader still runs its modules anew.
"""

from __future__ import annotations

import copy
import importlib.machinery
import inspect
import os
import sys
import time
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, Callable, NamedTuple

import salt.loader.lazy
import salt.utils.entrypoints

from brine_salt.cache import MIB, Cache, Stamps, stamps_of

_BYTES_PER_INDEXED_FILE = 300
_IMPORT_CACHE_SECONDS = 1

after_running: dict[str, Callable[[ModuleType], None]] = {}
"""By the path of a module's source: what to do each time that a loader has run it."""


class _Index(NamedTuple):
    watched: list[str]
    stamps: Stamps
    files: Any


def path_in_salt(*names: str) -> str:
    """As the loaders write it."""
    return os.path.join(salt.loader.lazy.SALT_BASE_PATH, *names)


def remember_modules() -> None:
    _remember_folders()
    _remember_entry_points()
    _keep_import_caches()
    salt.loader.lazy.MODULE_KIND_MAP[salt.loader.lazy.MODULE_KIND_SOURCE] = _SourceLoader


class _SourceLoader(importlib.machinery.SourceFileLoader):
    _compiled: Cache[CodeType] = Cache(32 * MIB)

    def get_code(self, fullname: str) -> CodeType | None:
        stamps = stamps_of([self.path])
        code = self._compiled.get((self.path, stamps))
        if code is None:
            code = super().get_code(fullname)
            if code and stamps and stamps[0]:
                self._compiled.put((self.path, stamps), code, 2 * stamps[0][2])
        return code

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.path in after_running:
            after_running[self.path](module)


def _remember_folders() -> None:
    loader_class = salt.loader.lazy.LazyLoader
    scan = loader_class._refresh_file_mapping
    indexes: Cache[_Index] = Cache(8 * MIB)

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
        known = indexes.get(key)
        if known and known.stamps == stamps_of(known.watched):
            loader.file_mapping = copy.copy(known.files)
            return
        try:
            watched = [path for folder in folders for path in (folder, *_possible_packages(folder))]
        except OSError:
            scan(loader)
            return
        stamps = stamps_of(watched)
        scan(loader)
        if stamps is None:
            return
        # Salt leaves out a folder that it cannot read, so one scan proves too little.
        first = copy.copy(loader.file_mapping)
        scan(loader)
        if loader.file_mapping == first:
            indexes.put(key, _Index(watched, stamps, first), len(first) * _BYTES_PER_INDEXED_FILE)

    loader_class._refresh_file_mapping = scan_unless_known


def _possible_packages(folder: str) -> list[str]:
    """A folder of the site's becomes a module when it gains an __init__.py, which its parent does not show."""
    if folder.startswith(path_in_salt("")):
        return []
    try:
        return [entry.path for entry in os.scandir(folder) if entry.is_dir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _keep_import_caches() -> None:
    """Salt has Python forget its import folders after every module. Python notices a change in one by itself."""
    forgot_at = 0.0

    def forget_at_times() -> None:
        nonlocal forgot_at
        if time.monotonic() - forgot_at > _IMPORT_CACHE_SECONDS:
            forgot_at = time.monotonic()
            importlib.invalidate_caches()

    salt.loader.lazy.importlib = SimpleNamespace(**{**vars(importlib), "invalidate_caches": forget_at_times})


def _remember_entry_points() -> None:
    """Salt reads the metadata of every installed package twice a second. Installing one changes its folder."""
    look_up = inspect.unwrap(salt.utils.entrypoints.iter_entry_points)
    known: Cache[tuple[Stamps, Any]] = Cache(MIB)

    def look_up_unless_known(group: str, name: str | None = None) -> Any:
        stamps = stamps_of(sys.path)
        entry = known.get((group, name))
        if entry and entry[0] == stamps:
            return entry[1]
        found = look_up(group, name)
        if stamps:
            known.put((group, name), (stamps, found), 0)
        return found

    salt.utils.entrypoints.iter_entry_points = look_up_unless_known
