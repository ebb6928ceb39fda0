"""`external_auth` and its tokens."""

from __future__ import annotations

import time
from typing import Any

import salt.auth

from brine_salt import Load, Opts

_SWEEP_INTERVAL_SECONDS = 3600


class _Auth(salt.auth.LoadAuth):  # type: ignore[misc]
    """Remembers what the last permissions were looked up by. Asking a module again could try the password twice."""

    last_token: Load | None = None
    last_groups: Any = None

    def get_auth_list(self, load: Load, token: Load | None = None) -> Any:
        self.last_token, self.last_groups = token, token and token.get("groups")
        return super().get_auth_list(load, token=token)

    def get_groups(self, load: Load) -> Any:
        self.last_groups = super().get_groups(load)
        return self.last_groups


class Logins:
    def __init__(self, opts: Opts) -> None:
        self._auth = _Auth(opts)
        self._sweep_at = time.monotonic()

    def permissions(self, credentials: Load) -> Load | None:
        """Who this is and what `external_auth` lets them do, or None if the credentials are wrong."""
        kind = "token" if "token" in credentials else "eauth"
        verdict = self._auth.check_authentication(credentials, kind)
        if verdict["error"]:
            return None
        user = verdict["username"] if kind == "token" else self._auth.load_name(credentials)
        eauth = (self._auth.last_token or credentials)["eauth"]
        permissions = list(verdict["auth_list"] or [])
        groups = [str(group) for group in self._auth.last_groups or []]
        grant = {"eauth": eauth, "groups": groups if self._is_from_config(eauth, user, groups, permissions) else None}
        return {"user": str(user), "permissions": permissions, **grant}

    def _is_from_config(self, eauth: str, user: str, groups: list[str], permissions: list[Any]) -> bool:
        """Whether the master can work these permissions out again, without the auth module."""
        opts = self._auth.opts
        # ldap only writes out the `ldap(...)` targets of the config's list.
        if eauth == "ldap" and not opts["eauth_acl_module"]:
            return True
        try:
            listed: list[Any] = self._auth.ckminions.fill_auth_list(opts["external_auth"][eauth], user, groups)
        except (TypeError, AttributeError):  # A module with its own lists may have any settings here, or none.
            return False
        return permissions == listed

    def make_token(self, load: Load) -> Any:
        token = self._auth.mk_token(load)
        if token and time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_INTERVAL_SECONDS
            for stored in self._auth.list_tokens():
                self._auth.get_tok(stored)  # Reading an expired token removes it.
        return token or ""

    def read_token(self, load: Load) -> Any:
        return self._auth.get_tok(load["token"])
