import { clusterSettings } from "./sections/cluster.js";
import { healthSettings } from "./sections/health.js";
import { keySettings } from "./sections/keys.js";
import { limitSettings } from "./sections/limits.js";
import { pillarSettings } from "./sections/pillar.js";
import { publishSettings } from "./sections/publish.js";
import { workerSettings } from "./sections/workers.js";
import { oneOf, optional, type Setting, texts } from "./setting.js";

const saltPython: Setting<string | false | null> = {
  fallback: null,
  expected: "the path of a Python that has Salt, or False",
  read: (value) => (typeof value === "string" || value === false || value === null ? value : undefined),
};

/** Brine's own options, under the `brine:` key. */
export const brineOptions = {
  salt_python: saltPython,
  event_framing: optional(oneOf("bare", ["bare", "length"])),
  cache_layout: optional(oneOf("banks", ["per-minion", "banks"])),
  syndics: texts(),
  cluster: clusterSettings,
  health: healthSettings,
  keys: keySettings,
  limits: limitSettings,
  pillar: pillarSettings,
  publish: publishSettings,
  workers: workerSettings,
};
