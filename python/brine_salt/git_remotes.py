"""Salt serves a git remote that it has never reached as one without files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import salt.utils.gitfs

_FETCHED = "brine-fetched"


def mark_fetches() -> None:
    """A repository without commits leaves no other sign that it was reached."""
    fetch = salt.utils.gitfs.GitProvider.fetch

    def fetch_and_mark(remote: Any) -> Any:
        outcome = fetch(remote)
        if outcome is not False:
            Path(remote.gitdir, _FETCHED).touch()
        return outcome

    salt.utils.gitfs.GitProvider.fetch = fetch_and_mark


def require_fetched(remotes: list[Any]) -> None:
    for remote in remotes:
        is_marked = any(Path(remote.gitdir, name).exists() for name in (_FETCHED, "packed-refs"))
        if not is_marked and not any(files for _, _, files in os.walk(Path(remote.gitdir, "refs"))):
            without_password = remote.url.rpartition("@")[2]
            raise RuntimeError(f"nothing has ever been fetched from the {remote.role} remote {without_password}")
