import { runOrThrow } from "./processes.js";
import { saltProgram } from "./salt-releases.js";

const DRIVER = `
import json, sys
request = json.load(sys.stdin)
answers, sys.stdout = sys.stdout, sys.stderr
scope = {"__name__": "snippet"}
exec(request["source"], scope)
results = []
for case in request["cases"]:
    try:
        results.append(scope["run"](case))
    except Exception as error:
        if not request["keepErrors"]:
            raise
        results.append({"raised": type(error).__name__, "message": str(error)})
json.dump(results, answers)
`;

/**
 * Runs Python `source`, which defines `run(case)`, in one process of a Salt release, and resolves with one JSON
 * result per JSON case. With `keepErrors`, a case that raises gives `{raised, message}` and the others go on.
 */
export async function runPython(release, source, cases = [null], { keepErrors = false, ...options } = {}) {
  const input = JSON.stringify({ source, cases, keepErrors });
  return (await runOrThrow(saltProgram(release, "python"), ["-c", DRIVER], { input, ...options })).json;
}
