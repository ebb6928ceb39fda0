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
        tracking.track_runners()

    def runner(self, load: Load, holds_master_key: bool, address: str) -> Any:
        tracking.source, tracking.caller = "client", address
        return self._clear_functions.runner(self._vouched_for(load, holds_master_key))

    def wheel(self, load: Load, holds_master_key: bool, address: str) -> Any:
        tracking.source, tracking.caller = "client", address
        return self._clear_functions.wheel(self._vouched_for(load, holds_master_key))

    def for_minion(self, minion: str, load: Load) -> Any:
        """Salt applies `peer_run`, whose rules differ between releases."""
        tracking.source, tracking.caller = "minion", minion
        return self._remote_functions.minion_runner({**load, "id": minion})

    def _vouched_for(self, load: Load, holds_master_key: bool) -> Load:
        return {**load, "key": self._key} if holds_master_key else load

    @cached_property
    def _clear_functions(self) -> Any:
        import salt.master
        import salt.utils.user

        owners = ("root", self._opts["user"], salt.utils.user.get_user())
        return salt.master.ClearFuncs(self._opts, dict.fromkeys(owners, self._key))

    @cached_property
    def _remote_functions(self) -> Any:
        import salt.daemons.masterapi

        return salt.daemons.masterapi.RemoteFuncs(self._opts)
