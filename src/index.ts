export type { BrineClientOptions, JobOptions, MinionReturn, PublishedJob, TargetType } from "./client/client.js";
export { BrineClient } from "./client/client.js";
export { BrineError } from "./errors.js";
