"""Runner and wheel calls. Salt's own code authenticates tokens and passwords, and checks what they permit."""

from __future__ import annotations

import secrets
from functools import cached_property
from typing import Any

from brine_salt import Load, Opts, tracking


class Runners:
    def __init__(self, opts: Opts) -> None:
        self._opts = opts
        # The master checks key files itself. This key only tells Salt's code the outcome, and never leaves here.
        self._key = secrets.token_hex()
        self._proven_user: str | None = None
        tracking.track_runners()

    def for_client(self, kind: str, load: Load, holds_master_key: bool, address: str) -> Load:
        """Salt's reply to a `runner` or `wheel` call, and the user whose token or password was right, if any."""
        tracking.source, tracking.caller = "client", address
        self._proven_user = None
        reply = getattr(self._clear_functions, kind)({**load, "key": self._key} if holds_master_key else load)
        return {"reply": reply, "user": self._proven_user}

    def for_minion(self, minion: str, load: Load) -> Any:
        """Salt applies `peer_run`, whose rules differ between releases."""
        tracking.source, tracking.caller = "minion", minion
        return self._remote_functions.minion_runner({**load, "id": minion})

    def _watch_logins(self, auth: Any) -> None:
        """Salt has one error for a wrong password and a missing permission, and a second try could lock the account."""
        check = auth.check_authentication

        def check_and_note(load: Load, kind: str, **options: Any) -> Load:
            verdict: Load = check(load, kind, **options)
            if not verdict["error"] and kind != "user":
                self._proven_user = str(verdict["username"] if kind == "token" else auth.load_name(load))
            return verdict

        auth.check_authentication = check_and_note

    @cached_property
    def _clear_functions(self) -> Any:
        import salt.master
        import salt.utils.user

        owners = ("root", self._opts["user"], salt.utils.user.get_user())
        functions = salt.master.ClearFuncs(self._opts, dict.fromkeys(owners, self._key))
        self._watch_logins(functions.loadauth)
        return functions

    @cached_property
    def _remote_functions(self) -> Any:
        import salt.daemons.masterapi

        return salt.daemons.masterapi.RemoteFuncs(self._opts)
