import type { Logger } from "../../observability/log.js";
import { BrineError, errorCode } from "../../util/errors.js";
import { type Endpoint, requireUsablePort } from "./endpoints.js";
import { retryWhileHeld } from "./retry.js";

/** Runs `bind`, again for as long as a stopping master is in the way, and turns its error into a cause and a remedy. */
export async function bindOrExplain(endpoint: Endpoint & { log: Logger }, bind: () => Promise<void>): Promise<void> {
  requireUsablePort(endpoint);
  await retryWhileHeld(
    async () => {
      try {
        await bind();
        return undefined;
      } catch (error) {
        if (error instanceof BrineError || errorCode(error) === undefined) throw error;
        const { diagnose } = await import("./diagnosis.js");
        return diagnose(endpoint, error);
      }
    },
    endpoint.config,
    endpoint.log,
  );
}
