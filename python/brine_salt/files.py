"""Serves files from back ends other than `roots`."""

from __future__ import annotations

import os
from typing import Any

import salt.fileserver

from brine_salt import Load, Opts
from brine_salt.git_remotes import require_fetched

_METHODS = {
    "_file_envs": "file_envs",
    "_file_find": "_find_file",
    "_file_hash": "file_hash",
    "_file_hash_and_stat": "file_hash_and_stat",
    "_serve_file": "serve_file",
    "_file_list": "file_list",
    "_file_list_emptydirs": "file_list_emptydirs",
    "_dir_list": "dir_list",
    "_symlink_list": "symlink_list",
}


def open_fileserver(opts: Opts) -> Any:
    """Salt passes over a back end that does not load, which would look like a tree with files missing."""
    fileserver = salt.fileserver.Fileserver(opts)
    missing = [name for name in opts["fileserver_backend"] if name not in fileserver.backends()]
    if missing:
        raise RuntimeError(f"fileserver_backend names {', '.join(missing)}, which Salt cannot load")
    return fileserver


class Files:
    def __init__(self, opts: Opts) -> None:
        self._fileserver = open_fileserver(opts)
        self._seen = self._module_options()
        self._listed: Any = None
        self._take_lists_from_master(os.path.join(opts["cachedir"], "file_lists", "roots"))

    def answer(self, command: str, load: Load) -> Any:
        fileserver = self._fileserver
        given = load.pop("brine", {})
        roots = given.get("roots") or fileserver.opts["file_roots"]
        # A pillar loads the same modules again, and leaves its minion's options in them.
        are_foreign = any(now is not before for now, before in zip(self._module_options(), self._seen))
        if are_foreign or roots != fileserver.opts["file_roots"]:
            fileserver.opts["file_roots"] = roots
            fileserver.update_opts()
            self._seen = self._module_options()
        for name in {"git", "gitfs"}.intersection(fileserver.opts["fileserver_backend"]):
            envs = fileserver.servers[f"{name}.envs"]
            require_fetched(envs.loader.run(envs.__globals__["_gitfs"]).remotes)
        self._listed = given.get("listed")
        try:
            return getattr(fileserver, _METHODS[command])(load)
        finally:
            self._listed = None

    def _take_lists_from_master(self, cache_folder: str) -> None:
        """Any of Salt's processes may have left a list in the cache of `roots` while a root was away."""
        check_cache = salt.fileserver.check_file_list_cache

        def check(opts: Opts, form: str, list_cache: str, lock: str) -> Any:
            if self._listed is not None and os.path.dirname(list_cache) == cache_folder:
                return self._listed, False, False
            return check_cache(opts, form, list_cache, lock)

        salt.fileserver.check_file_list_cache = check

    def _module_options(self) -> list[Any]:
        servers = self._fileserver.servers
        names = self._fileserver.opts["fileserver_backend"]
        return [servers[f"{name}.envs"].__globals__.get("__opts__") for name in names]
