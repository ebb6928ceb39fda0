"""What Salt's code expects a master process to have done before it runs."""

from __future__ import annotations

import os
import sys

import salt._logging
import salt.config
import salt.payload

from brine_salt import Load, Opts
from brine_salt.channel import Channel
from brine_salt.git_remotes import mark_fetches
from brine_salt.lifeline import tether_daemons
from brine_salt.logs import forward_logs
from brine_salt.module_index import remember_module_folders
from brine_salt.roots import limit_glob_expansion


def start_salt(channel: Channel) -> tuple[Opts, Load]:
    """Reads the master's first message, and gives Salt's options along with it."""
    message = channel.receive()
    if message is None:
        sys.exit()
    setup: Load = salt.payload.loads(message)
    forward_logs()
    remember_module_folders()
    tether_daemons()
    limit_glob_expansion()
    mark_fetches()
    opts = _master_options({**setup["config"], "conf_file": setup["config_file"]})
    _start_logging(opts, setup["log_level"])
    for folder in (opts["token_dir"], opts["sqlite_queue_dir"], os.path.join(opts["cachedir"], "proc")):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return opts, setup


def _master_options(written: Opts) -> Opts:
    """Built from the config that the master started with. The files may have been edited since."""
    readers = salt.config.load_config, salt.config.include_config
    salt.config.load_config = lambda *_args, **_kwargs: written
    salt.config.include_config = lambda *_args, **_kwargs: {}
    try:
        # `copy` turns the layered options of 3008 into a plain dict.
        opts: Opts = salt.config.master_config(written["conf_file"]).copy()
    finally:
        salt.config.load_config, salt.config.include_config = readers
    opts["master_async_mworker"] = False  # A worker takes one call at a time.
    return opts


def _start_logging(opts: Opts, level: str) -> None:
    """Without this, Salt's forked processes crash, and every debug record is formatted and kept."""
    salt._logging.set_logging_options_dict(
        {
            **opts,
            "log_level": level,
            "log_level_logfile": level,
            "configure_console_logger": False,
            "configure_file_logger": False,
        }
    )
    salt._logging.setup_logging()
