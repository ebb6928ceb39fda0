"""Serves files from back ends other than `roots`."""

from __future__ import annotations

from typing import Any

import salt.fileserver

from brine_salt import Load, Opts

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

    def answer(self, command: str, load: Load) -> Any:
        # A pillar loads the same modules again, and leaves its minion's options in them.
        if any(now is not before for now, before in zip(self._module_options(), self._seen)):
            self._fileserver.update_opts()
            self._seen = self._module_options()
        return getattr(self._fileserver, _METHODS[command])(load)

    def _module_options(self) -> list[Any]:
        servers = self._fileserver.servers
        names = self._fileserver.opts["fileserver_backend"]
        return [servers[f"{name}.envs"].__globals__.get("__opts__") for name in names]
