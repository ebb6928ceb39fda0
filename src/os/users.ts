import { execFile } from "node:child_process";
import { promisify } from "node:util";

const LOOK_UP = { maxBuffer: 2 ** 28, timeout: 60_000 };

/** The host's users by name. Those that are given, by name or uid, are also asked for singly, since directory services often list nobody. */
export async function systemUsers(names: string[]): Promise<Map<string, { uid: number; gid: number }>> {
  const script = 'getent passwd; getent passwd -- "$@"; true';
  const { stdout } = await promisify(execFile)("sh", ["-c", script, "sh", ...names], LOOK_UP);
  const rows = stdout.split("\n").map((line) => line.split(":"));
  return new Map(
    rows.flatMap(([name, , uid, gid]) => (name && uid ? [[name, { uid: Number(uid), gid: Number(gid) }]] : [])),
  );
}
