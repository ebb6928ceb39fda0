let lastMicroseconds = 0;

/** UTC `YYYYMMDDhhmmssffffff`. Minions drop a jid that they have seen, so each is greater than the last. */
export function newJid(unique: boolean): string {
  const withinMillisecond = Math.floor((performance.now() % 1) * 1000);
  lastMicroseconds = Math.max(lastMicroseconds + 1, Date.now() * 1000 + withinMillisecond);
  const toMilliseconds = new Date(Math.floor(lastMicroseconds / 1000)).toISOString().replace(/\D/g, "");
  return `${toMilliseconds}${String(lastMicroseconds % 1000).padStart(3, "0")}${unique ? `_${process.pid}` : ""}`;
}
