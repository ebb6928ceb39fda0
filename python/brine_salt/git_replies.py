"""Answers from gitfs that the master may keep until the next fetch. The other half is src/files/git-replies.ts."""

from __future__ import annotations

import gzip
import hashlib
import os
import time
from typing import Any, Callable

import salt.fileserver
from salt.utils.stringutils import to_bytes

from brine_salt import Load, Opts
from brine_salt.cache import MIB, Cache

_BYTES_PER_LISTED_PATH = 150
# Checking a chunk takes reading its whole file.
_MAX_CHUNKED_BYTES = 4 * MIB


class GitReplies:
    def __init__(self, opts: Opts) -> None:
        self._opts = opts
        self._generation: int | None = None
        self._blob: str | None = None
        self._copy = ""
        self._has_missed = False
        self._lists: Cache[tuple[float, Any]] = Cache(32 * MIB)
        self._watched: set[type] = set()
        self._keep_lists_in_memory(os.path.join(opts["cachedir"], "file_lists", "gitfs"))

    def answer(self, gitfs: Any, generation: int, load: Load, ask: Callable[[], Any]) -> list[Any]:
        """Gives whether git has the file, whether the reply may be kept, whether it is proven, and the reply.

        `generation` changes whenever the master has seen the refs change.
        """
        self._watch(gitfs)
        self._generation, self._blob, self._has_missed = generation, None, False
        try:
            reply = ask()
        finally:
            self._generation = None
        if self._blob is None:
            return [False, True, False, reply]
        # A look-up that failed may have sent Salt on to the next remote, or to the fallback branch.
        is_proven = not self._has_missed and not any(getattr(remote, "fallback", "") for remote in gitfs.remotes)
        return [True, self._agrees_with_git(self._blob, load, reply), is_proven, reply]

    def _agrees_with_git(self, blob: str, load: Load, reply: Any) -> bool:
        """Salt serves from a copy of the file and of its hash, which any of its processes may be rewriting."""
        facts = reply[0] if isinstance(reply, tuple) else reply
        try:
            if "hsum" in facts:
                blob_now, digest = _digests(self._copy, blob, facts["hash_type"])
                return blob_now == blob and to_bytes(digest) == to_bytes(facts["hsum"])
            return "data" not in facts or self._is_chunk_of(blob, load["loc"], facts)
        except OSError:
            return False

    def _is_chunk_of(self, blob: str, offset: int, reply: Load) -> bool:
        if os.path.getsize(self._copy) > _MAX_CHUNKED_BYTES:
            return False
        with open(self._copy, "rb") as file:
            content = file.read()
        as_blob = _start_blob_hash(blob, len(content))
        as_blob.update(content)
        sent = gzip.decompress(reply["data"]) if "gzip" in reply else to_bytes(reply["data"])
        return bool(as_blob.hexdigest() == blob and sent == content[offset:][: self._opts["file_buffer_size"]])

    def _watch(self, gitfs: Any) -> None:
        """Notes which blob Salt finds, and where it keeps its copy."""

        def note_copy(found: Any) -> None:
            self._copy = found["path"]

        def note_blob(found: Any) -> None:
            self._blob = None if found[0] is None else found[1]
            self._has_missed |= self._blob is None

        for finder, note in [(gitfs, note_copy), *((remote, note_blob) for remote in gitfs.remotes)]:
            if type(finder) not in self._watched:
                self._watched.add(type(finder))
                type(finder).find_file = _noting(type(finder).find_file, note)

    def _keep_lists_in_memory(self, cache_folder: str) -> None:
        """Salt's lists on disk outlive a fetch."""
        check_cache, write_cache = salt.fileserver.check_file_list_cache, salt.fileserver.write_file_list_cache

        def is_ours(list_cache: str) -> bool:
            return self._generation is not None and os.path.dirname(list_cache) == cache_folder

        def check(opts: Opts, form: str, list_cache: str, lock: str) -> Any:
            if not is_ours(list_cache):
                return check_cache(opts, form, list_cache, lock)
            expires_at, lists = self._lists.get((list_cache, self._generation)) or (0.0, {})
            return (lists[form], False, False) if time.monotonic() < expires_at else (None, True, True)

        def write(opts: Opts, lists: Any, list_cache: str, lock: str) -> None:
            if not is_ours(list_cache):
                write_cache(opts, lists, list_cache, lock)
                return
            expires_at = time.monotonic() + opts.get("fileserver_list_cache_time", 20)
            size = len(list_cache) + sum(map(len, lists.values())) * _BYTES_PER_LISTED_PATH
            self._lists.put((list_cache, self._generation), (expires_at, lists), size)

        salt.fileserver.check_file_list_cache, salt.fileserver.write_file_list_cache = check, write


def _noting(find: Callable[..., Any], note: Callable[[Any], None]) -> Callable[..., Any]:
    def find_and_note(*args: Any, **kwargs: Any) -> Any:
        found = find(*args, **kwargs)
        note(found)
        return found

    return find_and_note


def _start_blob_hash(like: str, size: int) -> Any:
    return hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0" % size, usedforsecurity=False)


def _digests(path: str, blob: str, hash_type: str) -> tuple[str, str]:
    """The id that git would give the file, and its hash as Salt gives it, from one reading."""
    with open(path, "rb") as file:
        as_blob, plain = _start_blob_hash(blob, os.fstat(file.fileno()).st_size), hashlib.new(hash_type)
        while chunk := file.read(MIB):
            as_blob.update(chunk)
            plain.update(chunk)
    return as_blob.hexdigest(), plain.hexdigest()
