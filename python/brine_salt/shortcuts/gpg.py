"""Runs gpg once for each ciphertext, for as long as the keys on disk stay as they are."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from brine_salt.cache import MIB, Cache, Stamps, stamps_of
from brine_salt.shortcuts.loaders import after_running, path_in_salt

_RENDERER = path_in_salt("renderers", "gpg.py")
_PRIVATE_KEYS = "private-keys-v1.d"
_DECIDING_FILES = (
    *("pubring.kbx", "pubring.gpg", "public-keys.d/pubring.db", "public-keys.d/pubring.db-wal"),
    *("secring.gpg", "gpg.conf", "gpg-agent.conf", "common.conf", _PRIVATE_KEYS),
)
# Other keys have a passphrase or are on a card, and can be taken away with no sign on disk.
_KEY_IN_THE_CLEAR = re.compile(rb"\((11:)?private-key")
_ARMOUR = b"-----BEGIN PGP MESSAGE-----"

_plaintexts: Cache[bytes] = Cache(8 * MIB)


def remember_decryptions() -> None:
    after_running[_RENDERER] = _remember_in


def _remember_in(renderer: Any) -> None:
    decrypt = renderer._decrypt_ciphertext

    def decrypt_unless_known(cipher: bytes) -> Any:
        # Salt's own cache may answer for a key that is gone.
        if renderer.__opts__.get("gpg_cache"):
            return decrypt(cipher)
        home = renderer._get_key_dir()
        keys, stamps = _keys_in(home)
        known = _plaintexts.get((cipher, home, stamps))
        if known is not None:
            return known
        plain = decrypt(cipher)
        # Salt gives the ciphertext back if gpg fails.
        if stamps and _ARMOUR not in plain and _are_in_the_clear(keys):
            _plaintexts.put((cipher, home, stamps), plain, len(cipher) + len(plain))
        return plain

    renderer._decrypt_ciphertext = decrypt_unless_known


def _keys_in(home: str) -> tuple[list[str], Stamps | None]:
    try:
        keys = sorted(entry.path for entry in os.scandir(os.path.join(home, _PRIVATE_KEYS)))
    except OSError:
        return [], None
    return keys, stamps_of([*keys, *(os.path.join(home, name) for name in _DECIDING_FILES)])


def _are_in_the_clear(keys: list[str]) -> bool:
    try:
        return bool(keys) and all(_KEY_IN_THE_CLEAR.search(Path(key).read_bytes()) for key in keys)
    except OSError:
        return False
