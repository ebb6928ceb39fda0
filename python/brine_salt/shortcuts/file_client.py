"""Salt starts a file server for each pillar, which only a template that reads a `salt://` file ever asks."""

from __future__ import annotations

from typing import Any

import salt.fileserver

from brine_salt import Opts


def start_file_server_at_need() -> None:
    open_channel = salt.fileserver.FSChan

    class LateChannel:
        def __init__(self, opts: Opts) -> None:
            self._opts = opts
            self._channel: Any = None

        def __getattr__(self, name: str) -> Any:
            self._channel = self._channel or open_channel(self._opts)
            return getattr(self._channel, name)

        def close(self) -> None:
            if self._channel:
                self._channel.close()

    def open_late(opts: Opts, **kwargs: Any) -> Any:
        # Otherwise the start fetches, or the options belong to the loader that is running now.
        can_wait = isinstance(opts, dict) and opts.get("file_client") == "local" and "__fs_update" in opts
        return LateChannel(opts) if can_wait and not kwargs else open_channel(opts, **kwargs)

    salt.fileserver.FSChan = open_late
