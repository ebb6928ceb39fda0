"""Looks up the `sdb://` values of a config, for src/workers/sdb.ts."""

import os
import sys

import salt.config
import salt.payload
import salt.utils.sdb

from brine_salt.channel import CHANNEL_FD


def look_up() -> None:
    request = salt.payload.loads(sys.stdin.buffer.read())
    get = salt.utils.sdb.sdb_get
    found = {}

    # Salt resolves every value as it loads a config. Listening in spares the secret store a second round.
    def get_and_keep(uri: str, *args: object, **kwargs: object) -> object:
        if uri not in found:
            try:
                found[uri] = get(uri, *args, **kwargs)
            except Exception as error:  # A driver may raise anything.
                sys.exit(f"{uri}: {type(error).__name__}: {error}")
        return found[uri]

    salt.utils.sdb.sdb_get = get_and_keep
    opts = salt.config.master_config(request["config_file"])
    values = [get_and_keep(uri, opts) for uri in request["uris"]]
    with os.fdopen(CHANNEL_FD, "wb") as answer:
        answer.write(salt.payload.dumps(values))
