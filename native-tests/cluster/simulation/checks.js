export const CHECKS = {
  leader: "at most one leader acts",
  deleted: "a deleted key never returns",
  kept: "no key is lost",
  jobs: "jobs leave in one order and never twice",
  converge: "members converge",
  didNotRun: "did not run is true",
  retry: "a job is retried once",
  expiry: "a job waits expire_seconds only once",
  noError: "no member fails",
};
