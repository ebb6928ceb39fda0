"""Serves files from back ends other than `roots`."""

from __future__ import annotations

import functools
import os
from typing import Any

import salt.fileserver

from brine_salt import Load, Opts
from brine_salt.git_remotes import require_fetched
from brine_salt.git_replies import GitReplies
from brine_salt.releases import is_tested_release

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
        self._backends = list(opts["fileserver_backend"])
        self._fileserver = open_fileserver(opts)
        self._seen = self._module_options()
        self._listed: Any = None
        self._take_lists_from_master(os.path.join(opts["cachedir"], "file_lists", "roots"))
        self._git_names = [name for name in self._backends if name in ("git", "gitfs")]
        self._git_replies = GitReplies(opts) if self._git_names and is_tested_release() else None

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
        gitfs = self._gitfs()
        if command == "git_layout":
            return self._git_replies and [gitfs.env_cache, *(remote.gitdir for remote in gitfs.remotes)]
        if gitfs:
            require_fetched(gitfs.remotes)
        if command == "_file_envs":  # Older releases take every field for an argument.
            load = {name: load[name] for name in ("back", "sources") if name in load}
        ask = functools.partial(getattr(fileserver, _METHODS[command]), load)
        self._listed = given.get("listed")
        if given.get("only_git"):
            fileserver.backends = lambda _back=None: self._git_names
        try:
            if self._git_replies and "git_generation" in given:
                return self._git_replies.answer(gitfs, given["git_generation"], load, ask)
            return ask()
        finally:
            self._listed = None
            vars(fileserver).pop("backends", None)
            # Salt removes for good a back end that one request asks it to leave out.
            fileserver.opts["fileserver_backend"] = list(self._backends)

    def _gitfs(self) -> Any:
        if not self._git_names:
            return None
        envs = self._fileserver.servers[f"{self._git_names[0]}.envs"]
        return envs.loader.run(envs.__globals__["_gitfs"])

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
