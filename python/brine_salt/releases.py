"""Which releases of Salt the caches may rely on."""

from __future__ import annotations

import salt.version

NEWEST_TESTED = {3006: 30, 3007: 17, 3008: 7}
"""The last minor release of each series. A test holds this equal to the list in src/workers/installed-salt.ts."""


def release() -> tuple[int, int]:
    version = salt.version.__saltstack_version__
    return version.major, version.minor or 0


def is_tested_release() -> bool:
    """A newer Salt may have changed what a cache depends on, so it runs without them."""
    major, minor = release()
    return minor <= NEWEST_TESTED.get(major, -1)
