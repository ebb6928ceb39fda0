import { runPython } from "../support/index.js";

// Results come back as Python's own text, which keeps what JSON would lose: 1.0, integer keys and the order of keys.
const SOURCE = `
import time
import salt.client, salt.config

VARYING = {"start_time", "duration", "jid", "_stamp", "pid"}
shared = {}

def steady(value):
    if isinstance(value, dict):
        return {key: steady(item) for key, item in value.items() if key not in VARYING}
    return [steady(item) for item in value] if isinstance(value, list) else value

def run(case):
    if not shared:
        shared["client"] = salt.client.LocalClient(mopts=salt.config.client_config(case["config"]))
    client = shared["client"]
    target, function, arguments, target_type = case["job"] + [[], "glob"][len(case["job"]) - 2:]
    job = client.run_job(target, function, arguments, tgt_type=target_type, listen=True, timeout=60)
    returns = {}
    deadline = time.time() + case["seconds"]
    while set(returns) < set(job["minions"]) and time.time() < deadline:
        event = client.event.get_event(wait=1, tag="salt/job/%s/ret/" % job["jid"])
        if event:
            returns[event["id"]] = {key: steady(event.get(key)) for key in ("return", "retcode", "success", "out")}
    return {
        "jid": job["jid"],
        "expected": sorted(job["minions"]),
        "returns": returns,
        "exact": {minion: repr(value["return"]) for minion, value in returns.items()},
    }
`;

/** Runs jobs one after another through stock Salt's `LocalClient`, in one process, and gives the results by name. */
export async function runJobs(site, release, jobs, { seconds = 120 } = {}) {
  const cases = Object.values(jobs).map((job) => ({ config: site.path("etc/master"), job, seconds }));
  const results = await runPython(release, SOURCE, cases, { timeoutMs: 480_000 });
  return Object.fromEntries(Object.keys(jobs).map((name, index) => [name, results[index]]));
}
