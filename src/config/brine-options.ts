import { clusterSettings } from "./sections/cluster.js";
import { healthSettings } from "./sections/health.js";
import { keySettings } from "./sections/keys.js";
import { limitSettings } from "./sections/limits.js";
import { pillarSettings } from "./sections/pillar.js";
import { publishSettings } from "./sections/publish.js";
import { rootSettings } from "./sections/roots.js";
import { storageSettings } from "./sections/storage.js";
import { workerSettings } from "./sections/workers.js";
import { oneOf, optional, type Setting, texts } from "./setting.js";

const saltPython: Setting<string | false | null> = {
  fallback: null,
  expected: "the path of a Python that has Salt, or False",
  read: (value) => (typeof value === "string" || value === false || value === null ? value : undefined),
};

/** Brine's own options, under the `brine:` key. */
export const brineOptions = {
  /** The Python of the Salt that work is handed to, or `False` for none. `BRINE_SALT_PYTHON` does the same. */
  salt_python: saltPython,
  /** How events are framed for listeners, `bare` or `length`. By default, as the installed Salt expects. */
  event_framing: optional(oneOf("bare", ["bare", "length"])),
  /** The minion data cache on disk, `per-minion` (3006, 3007) or `banks` (3008). By default, as the installed Salt. */
  cache_layout: optional(oneOf("banks", ["per-minion", "banks"])),
  /** The ids that may relay returns. If empty, those that Salt's master recorded under `order_masters`. */
  syndics: texts(),
  cluster: clusterSettings,
  health: healthSettings,
  keys: keySettings,
  limits: limitSettings,
  pillar: pillarSettings,
  publish: publishSettings,
  roots: rootSettings,
  storage: storageSettings,
  workers: workerSettings,
};
