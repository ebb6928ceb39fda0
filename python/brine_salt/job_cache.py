"""Copies jobs and returns to `master_job_cache` and `ext_job_cache`. The local cache is the master's own."""

from __future__ import annotations

from brine_salt import Load, Opts


class JobCache:
    def __init__(self, opts: Opts) -> None:
        import salt.minion

        self._opts = opts
        self._minion = salt.minion.MasterMinion(opts, states=False, rend=False, ignore_config_errors=True)

    def save_job(self, jid: str, load: Load, minions: list[str]) -> None:
        returners = self._minion.returners
        if self._opts["ext_job_cache"]:
            returners[f"{self._opts['ext_job_cache']}.save_load"](jid, load, minions=minions)
        cache = self._opts["master_job_cache"]
        if cache != "local_cache":
            returners[f"{cache}.prep_jid"](nocache=load.get("kwargs", {}).get("nocache", False), passed_jid=jid)
            returners[f"{cache}.save_load"](jid, load, minions)

    def save_return(self, load: Load) -> None:
        import salt.utils.job

        salt.utils.job.store_job(self._opts, load, mminion=self._minion)
