// A Debian without Node, booted by its own systemd in namespaces of its own. Its network is loopback only.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { without, withoutNamespaces } from "../health/helpers.js";
import { PROJECT_DIR, Program, processTree, run, runOrThrow } from "../support/index.js";

/** Its Python is the 3.11 that the tests' Salt is installed for. */
const SUITE = "bookworm";
const PACKAGES = "systemd,systemd-sysv,dbus,python3-venv,procps,iproute2,logrotate,man-db,sudo,tini,rpm,cpio";
const TIMEOUT_MS = 600_000;

/** These would act on the real host, or look for a network. */
const MASKED = [
  ...[
    "systemd-timesyncd",
    "systemd-binfmt",
    "systemd-pstore",
    "systemd-random-seed",
    "systemd-sysctl",
    "console-getty",
  ].map((name) => `${name}.service`),
  ...["apt-daily", "apt-daily-upgrade", "fstrim", "e2scrub_all", "logrotate", "man-db"].map((name) => `${name}.timer`),
  "e2scrub_reap.service",
  "getty.target",
  "proc-sys-fs-binfmt_misc.automount",
];

const BOOT = `set -e
mount --bind "$1" "$1"
cd "$1"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for name in null zero full random urandom tty; do cp -a /dev/$name dev/; done
pivot_root . mnt
umount -l /mnt
mount --make-rshared /
exec env -i container=brine-test setpriv \\
  --bounding-set=-sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog,-audit_control,-audit_read /lib/systemd/systemd`;

function ownCgroup() {
  const mount = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/mounts", "utf8"))?.[1];
  return mount && join(mount, /^0::(.*)/m.exec(readFileSync("/proc/self/cgroup", "utf8"))[1]);
}

export const withoutDebian = withoutNamespaces || without("debootstrap") || (!ownCgroup() && "cgroup2 is not mounted");

/** The tree is made once, and each host gets a copy. */
export async function cachedTree() {
  const tree = join(
    PROJECT_DIR,
    ".cache/debian",
    `${SUITE}-${createHash("sha256").update(PACKAGES).digest("hex").slice(0, 8)}`,
  );
  if (existsSync(tree)) return tree;
  mkdirSync(dirname(tree), { recursive: true });
  const unfinished = mkdtempSync(`${tree}.`);
  // In a mount namespace, so that nothing stays mounted in the tree if this is cut short.
  const debootstrap = ["debootstrap", "--variant=minbase", `--include=${PACKAGES}`, SUITE, unfinished];
  await runOrThrow("unshare", ["--mount", ...debootstrap], { timeoutMs: 3 * TIMEOUT_MS });
  renameSync(unfinished, tree);
  return tree;
}

export async function bootDebian(t) {
  const tree = await cachedTree();
  const dir = mkdtempSync(join(tmpdir(), "brine-debian-"));
  const cgroup = mkdtempSync(join(ownCgroup(), "brine-test-"));
  const host = new Host(join(dir, "root"));
  t.teardown(async () => {
    await host.init?.kill();
    await runOrThrow("find", [cgroup, "-depth", "-type", "d", "-exec", "rmdir", "{}", "+"]);
    await runOrThrow("rm", ["-rf", "--one-file-system", dir], { timeoutMs: TIMEOUT_MS });
  });
  await runOrThrow("cp", ["-a", tree, host.root], { timeoutMs: TIMEOUT_MS });
  await runOrThrow("chmod", ["755", host.root]);
  await runOrThrow("systemctl", ["--root", host.root, "mask", ...MASKED]);
  host.write("/etc/hostname", "master\n");
  host.write("/etc/hosts", "127.0.0.1 localhost master\n");
  host.write("/etc/resolv.conf", "");
  await host.boot(cgroup);
  return host;
}

class Host {
  #pid;

  constructor(root) {
    this.root = root;
  }

  async boot(cgroup) {
    const unshare = "unshare --net --pid --mount --uts --ipc --cgroup --fork --kill-child";
    const script = `echo $$ > "$1/cgroup.procs" && exec ${unshare} sh -c "$2" sh "$3"`;
    this.init = new Program("sh", ["-c", script, "sh", cgroup, BOOT, this.root], { name: "systemd" }).guard();
    const isInit = ({ pid }) => readFileSync(`/proc/${pid}/comm`, "utf8") === "systemd\n";
    // Only a process that has become systemd is in the new root, where every later command must run.
    this.#pid = (await this.init.until(() => processTree(this.init.pid).find(isInit))).pid;
    await this.init.until(async () => (await this.try("systemctl is-active multi-user.target")).code === 0);
  }

  /** The outside path of a file on the host. */
  path(path) {
    return join(this.root, path);
  }

  write(path, content, mode = 0o644) {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    writeFileSync(this.path(path), content, { mode });
  }

  #entering(script) {
    const environment = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"];
    const shell = ["env", "-i", ...environment, "bash", "-e", "-o", "pipefail", "-c", `cd; ${script}`];
    return ["nsenter", ["--target", String(this.#pid), "--all", ...shell]];
  }

  /** Runs a script as root, in /root, and gives `{code, stdout, stderr, json}`. It ends at its first failure. */
  try(script) {
    return run(...this.#entering(script), { timeoutMs: TIMEOUT_MS });
  }

  /** The same, but a failure is an error. Gives what the script printed. */
  async sh(script) {
    const { code, stdout, stderr } = await this.try(script);
    if (code === 0) return stdout.trim();
    const journal = await this.try("journalctl --lines=40 --unit=salt-master --unit=brine-master");
    throw new Error(`${script}\nended with ${code}:\n${stdout.slice(-3000)}${stderr.slice(-3000)}\n${journal.stdout}`);
  }

  start(script) {
    return new Program(...this.#entering(script), { name: script });
  }

  property(unit, name) {
    return this.sh(`systemctl show --value --property=${name} ${unit}`);
  }
}
