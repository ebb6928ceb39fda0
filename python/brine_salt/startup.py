"""What Salt's code expects a master process to have done before it runs."""

from __future__ import annotations

import copy
import logging
import os
import sys
import traceback
from typing import Any

import salt._logging
import salt.config
import salt.payload

from brine_salt import Load, Opts
from brine_salt.channel import Channel
from brine_salt.git_remotes import mark_fetches
from brine_salt.lifeline import tether_daemons
from brine_salt.logs import forward_logs
from brine_salt.roots import limit_glob_expansion
from brine_salt.shortcuts import speed_up_loaders

_in_force: Load = {}
"""The master's latest message with a config."""


def start_salt(channel: Channel) -> tuple[Opts, Load]:
    """Reads the master's first message, and gives Salt's options along with it."""
    message = channel.receive()
    if message is None:
        sys.exit()
    setup: Load = salt.payload.loads(message)
    forward_logs()
    speed_up_loaders()
    tether_daemons()
    limit_glob_expansion()
    mark_fetches()
    _in_force.update(setup)
    _hide_config_files()
    opts = master_options()
    _start_logging(opts, setup["log_level"])
    for folder in (opts["token_dir"], opts["sqlite_queue_dir"], os.path.join(opts["cachedir"], "proc")):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return opts, setup


def master_options() -> Opts:
    # `copy` turns the layered options of 3008 into a plain dict.
    opts: Opts = salt.config.master_config(_in_force["config_file"]).copy()
    opts["master_async_mworker"] = False  # A worker takes one call at a time.
    return opts


def adopt_setup(setup: Load) -> None:
    """For a process that lives through a reload."""
    _in_force.update(setup)
    level = setup["log_level"]
    logging_options = salt._logging.get_logging_options_dict()
    salt._logging.set_logging_options_dict({**logging_options, "log_level": level, "log_level_logfile": level})
    logging.root.setLevel(level.upper())


def _hide_config_files() -> None:
    """
    Salt reads the master's files again for each client that a reactor, a runner or a pillar makes. They may be half
    edited, or hold what has not been reloaded, so it gets the config that is in force.
    """
    load_config, include_config = salt.config.load_config, salt.config.include_config

    def is_hidden(path: str | None) -> bool:
        if path is None or os.path.abspath(path) != _in_force["config_file"]:
            return False
        # These wheel functions are for editing the files.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        return not any(module.endswith(".wheel.config") for module in modules)

    def load_in_force(path: str | None, *args: Any, **kwargs: Any) -> Any:
        if not is_hidden(path):
            return load_config(path, *args, **kwargs)
        written = {name: value for name, value in _in_force["config"].items() if name != "include"}
        return {**copy.deepcopy(written), "conf_file": path}

    def include_unless_in_force(include: Any, orig_path: str | None, *args: Any, **kwargs: Any) -> Any:
        # The master's own minion takes its defaults from minion.d, as under Salt.
        if include != salt.config.DEFAULT_MINION_OPTS["default_include"] and is_hidden(orig_path):
            return {}
        return include_config(include, orig_path, *args, **kwargs)

    salt.config.load_config, salt.config.include_config = load_in_force, include_unless_in_force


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
