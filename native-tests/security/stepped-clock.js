// Loaded into a master with --import: its wall clock is an hour behind while the file named by CLOCK_FLAG exists.
import { existsSync } from "node:fs";

const TrueDate = Date;
const now = () => TrueDate.now() - (existsSync(process.env.CLOCK_FLAG) ? 3_600_000 : 0);

globalThis.Date = class extends TrueDate {
  static now = now;

  constructor(...parts) {
    super(...(parts.length > 0 ? parts : [now()]));
  }
};
