// The topics of `zmq_filtering`.

import { createHash } from "node:crypto";

export const BROADCAST_TOPIC = "broadcast";
export const SYNDIC_TOPIC = "syndic";

export function topicOf(id: string): string {
  return createHash("sha1").update(id).digest("hex");
}
