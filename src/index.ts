export type { BrineClientOptions, JobOptions, MinionReturn, PublishedJob, TargetType } from "./client/client.js";
export { BrineClient } from "./client/client.js";
export type { Unanswered } from "./client/job-targets.js";
export type { SyndicFailure } from "./client/syndic-reports.js";
export { BrineError } from "./util/errors.js";
