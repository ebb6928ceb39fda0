"""`external_auth` and its tokens."""

from __future__ import annotations

import time
from typing import Any

import salt.auth

from brine_salt import Load, Opts

_SWEEP_INTERVAL_SECONDS = 3600


class Logins:
    def __init__(self, opts: Opts) -> None:
        self._auth = salt.auth.LoadAuth(opts)
        self._sweep_at = time.monotonic()

    def permissions(self, credentials: Load) -> Load | None:
        """Who this is and what `external_auth` lets them do, or None if the credentials are wrong."""
        kind = "token" if "token" in credentials else "eauth"
        verdict = self._auth.check_authentication(credentials, kind)
        if verdict["error"]:
            return None
        user = verdict["username"] if kind == "token" else self._auth.load_name(credentials)
        return {"user": str(user), "permissions": list(verdict["auth_list"] or [])}

    def make_token(self, load: Load) -> Any:
        token = self._auth.mk_token(load)
        if token and time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_INTERVAL_SECONDS
            for stored in self._auth.list_tokens():
                self._auth.get_tok(stored)  # Reading an expired token removes it.
        return token or ""

    def read_token(self, load: Load) -> Any:
        return self._auth.get_tok(load["token"])
