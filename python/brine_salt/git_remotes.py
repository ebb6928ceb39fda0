"""Salt serves a git remote that it has never reached as one without files, and one that it has lost as it was."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import salt.utils.gitfs

from brine_salt.logs import send_record

_FETCHED = "brine-fetched"


def mark_fetches() -> None:
    """A repository without commits leaves no other sign that it was reached."""
    fetch = salt.utils.gitfs.GitProvider.fetch

    def fetch_and_mark(remote: Any) -> Any:
        mark, outcome = Path(remote.gitdir, _FETCHED), False
        try:
            outcome = fetch(remote)
            if outcome is not False:
                mark.touch()
            return outcome
        finally:
            state = {"ok": outcome is not False, "lastGood": mark.stat().st_mtime if mark.exists() else 0}
            send_record({"fetch": {"role": remote.role, "remote": _without_secrets(remote.url), **state}})

    salt.utils.gitfs.GitProvider.fetch = fetch_and_mark


def require_fetched(remotes: list[Any]) -> None:
    for remote in remotes:
        is_marked = any(Path(remote.gitdir, name).exists() for name in (_FETCHED, "packed-refs"))
        if not is_marked and not any(files for _, _, files in os.walk(Path(remote.gitdir, "refs"))):
            name = _without_secrets(remote.url)
            raise RuntimeError(f"nothing has ever been fetched from the {remote.role} remote {name}")


def _without_secrets(url: str) -> str:
    return re.sub(r"^.*@|[?#].*", "", url)
