"""Keeps the names of an environment's SLS files until one of its folders changes."""

from __future__ import annotations

import os
import time
from typing import Any, Iterator, NamedTuple

import salt.fileclient
import salt.fileserver

from brine_salt import Opts
from brine_salt.cache import MIB, Cache, Stamps, stamps_of
from brine_salt.releases import release

_BYTES_PER_NAME = 300


class _Listing(NamedTuple):
    watched: list[str]
    stamps: Stamps
    names: list[str]


def remember_sls_names() -> None:
    list_states = salt.fileclient.PillarClient.list_states
    listings: Cache[_Listing] = Cache(16 * MIB)

    def list_unless_known(client: Any, saltenv: str) -> list[str]:
        opts = client.opts
        roots = tuple(opts["pillar_roots"].get(saltenv, []))
        key = roots, repr(opts["file_ignore_regex"]), repr(opts["file_ignore_glob"])
        known = listings.get(key)
        if known and known.stamps == stamps_of(known.watched):
            return list(known.names)
        began_at = time.time_ns()
        errors: list[OSError] = []
        watched = [path for root in roots for path in _folders_and_links(root, opts, errors)]
        stamps = stamps_of(watched, began_at) if all(isinstance(each, FileNotFoundError) for each in errors) else None
        names: list[str] = list_states(client, saltenv)
        # Salt takes a folder that it cannot read for an empty one.
        if stamps is not None and list_states(client, saltenv) == names:
            listings.put(key, _Listing(watched, stamps, list(names)), (len(watched) + len(names)) * _BYTES_PER_NAME)
        return names

    salt.fileclient.PillarClient.list_states = list_unless_known


def _folders_and_links(root: str, opts: Opts, errors: list[OSError]) -> Iterator[str]:
    """Goes where Salt goes. A link is watched because its target can become a folder."""
    yield root
    for folder, folders, files in os.walk(root, onerror=errors.append, followlinks=True):
        if release() >= (3008, 7):
            folders[:] = [name for name in folders if not salt.fileserver.is_file_ignored(opts, name)]
        yield from (os.path.join(folder, name) for name in folders)
        yield from filter(os.path.islink, (os.path.join(folder, name) for name in files))
