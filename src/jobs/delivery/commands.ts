import type { ClearRequest } from "../../transport/request/request.js";
import type { Packable } from "../../wire/codec.js";
import { isValidJid } from "../cache-layout.js";
import { type CallerParts, deny, identify, maySee, refusal } from "../callers.js";
import type { Deliveries } from "./deliveries.js";

interface Parts extends CallerParts {
  deliveries: Deliveries;
}

/** Answers `brine_delivery`: gives up the targets that the caller names, and says how those without a return stand. */
export async function answerDelivery(parts: Parts, request: ClearRequest): Promise<Packable> {
  const { deliveries } = parts;
  const { load, peer } = request;
  const caller = await identify(parts, request);
  if (!caller) return deny(parts, request, "Authentication");
  peer.prove();
  const [jid, giveUp] = [load.text("jid"), load.value("give_up")];
  if (!isValidJid(jid)) return refusal("the jid is not valid");
  if (!maySee(caller, () => deliveries.userOf(jid))) return deny(parts, request, "Authorization", caller.user);

  if (giveUp === true) await deliveries.giveUp(jid, { written: true });
  else if (Array.isArray(giveUp)) await deliveries.giveUp(jid, { ids: giveUp.filter((id) => typeof id === "string") });
  const states = deliveries.statesOf(jid);
  if (!states) return refusal(`this master knows no job ${jid}`);
  const silent = [...states].filter(([, { state }]) => state !== "returned");
  return { targets: new Map(silent.map(([id, { state, reason }]) => [id, { state, reason }])) };
}
