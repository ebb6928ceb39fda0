let lastMicroseconds = 0;

/**
 * UTC `YYYYMMDDhhmmssffffff`. Minions drop a jid that they have seen, so each is greater than the last.
 * In a cluster the last two digits are the member's number, so that no two members make the same.
 */
export function newJid(unique: boolean, member?: number): string {
  const withinMillisecond = Math.floor((performance.now() % 1) * 1000);
  lastMicroseconds = Math.max(lastMicroseconds + 1, Date.now() * 1000 + withinMillisecond);
  if (member !== undefined) lastMicroseconds += (member - (lastMicroseconds % 100) + 100) % 100;
  const toMilliseconds = new Date(Math.floor(lastMicroseconds / 1000)).toISOString().replace(/\D/g, "");
  return `${toMilliseconds}${String(lastMicroseconds % 1000).padStart(3, "0")}${unique ? `_${process.pid}` : ""}`;
}
