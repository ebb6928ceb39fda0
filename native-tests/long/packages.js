// The life of the packages on a Salt master's host, under a real systemd. Each step builds on the one before.
// Usage: packages.js [folder of packages that are built already: the .deb of releases 1 and 2, and the .rpm]
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { without } from "../health/helpers.js";
import { bootDebian, withoutDebian } from "../package/debian-host.js";
import { manifest } from "../package/npm-install.js";
import { installMasterPackage, MINION_IDS, startSalt } from "../package/salt-on-debian.js";
import { eventually, PROJECT_DIR, runOrThrow, tempDir, withoutSalt } from "../support/index.js";

const HOUR_MS = 3_600_000;
const PATIENT = { timeoutMs: 300_000, intervalMs: 1000 };
const DROP_INS = "/etc/systemd/system/salt-master.service.d";
const ALL_TRUE = Object.fromEntries(MINION_IDS.map((id) => [id, true]));

/** The shell blocks in one section of a page. */
function commandsIn(page, heading) {
  const [, section] = readFileSync(join(PROJECT_DIR, page), "utf8").split(`${heading}\n`);
  const blocks = [...section.split("\n## ")[0].matchAll(/^ *```sh\n(.*?)^ *```/gms)].map(([, block]) => block);
  if (blocks.length === 0) throw new Error(`${page} has no commands under ${heading}`);
  return blocks;
}

async function buildPackages(t) {
  const out = tempDir(t);
  const env = { NODE_EXTRA_CA_CERTS: process.env.BRINE_TEST_CA_CERTS };
  for (const args of [
    ["--format", "deb"],
    ["--release", "2"],
  ]) {
    const script = join(PROJECT_DIR, "scripts/package/main.js");
    await runOrThrow(process.execPath, [script, "--out", out, ...args], { env, timeoutMs: HOUR_MS });
  }
  return out;
}

const prebuilt = process.argv[2];
const skip = withoutSalt || withoutDebian || (!prebuilt && (without("rpmbuild") || without("micromamba")));
t.setTimeout(HOUR_MS);

t.test("the packages, from install to removal", { skip, timeout: HOUR_MS }, async (t) => {
  const packages = prebuilt ?? (await buildPackages(t));
  const host = await bootDebian(t);
  for (const name of readdirSync(packages)) {
    cpSync(join(packages, name), host.path(join("/root", /-2_.*\.deb$/.test(name) ? "new" : "", name)));
  }
  await startSalt(host);

  const step = async (name, body) => {
    if (t.passing()) await t.test(name, { timeout: HOUR_MS }, body);
  };
  const mainPid = (unit = "salt-master") => host.property(unit, "MainPID");
  const running = async (unit) => {
    const pid = await mainPid(unit);
    if (pid === "0") return "nothing";
    return (await host.sh(`readlink /proc/${pid}/exe`)) === "/opt/brine/node/bin/node" ? "Brine" : "Salt";
  };
  const ping = async (command) => (await host.try(`${command} -t 60 '*' test.ping --static --out=json`)).json;
  const minionsReturn = (command) =>
    eventually(
      async () => Object.values(await ping(command)).filter((it) => it === true).length === MINION_IDS.length,
      PATIENT,
    );
  const logrotatePasses = async () => (await host.try("logrotate --debug /etc/logrotate.conf")).code === 0;
  await minionsReturn("salt");

  await step("installing starts and changes nothing", async (t) => {
    t.not((await host.try("command -v node")).code, 0, "the host has no Node");
    const snapshot = `systemctl show -p MainPID,UnitFileState salt-master; ss -Hltn | sort
      find /etc/salt /etc/systemd -type f,l -printf '%p %u %m %T@\\n' | sort`;
    const before = await host.sh(snapshot);
    await host.sh(commandsIn("docs/install.md", "# Installing")[0]);
    t.equal(await host.sh(snapshot), before);
    t.equal(await host.property("brine-master", "UnitFileState"), "disabled");
    for (const name of Object.keys(manifest.bin)) {
      t.match(await host.sh(`${name} --version`), manifest.version);
      t.match(await host.try(`man --warnings ${name}`), { code: 0, stdout: "--config-dir", stderr: /^$/ });
      t.match(await host.sh(`. /usr/share/bash-completion/completions/${name}; complete -p ${name}`), "_brine");
    }
    for (const file of ["master", "alerts.yml", "grafana-dashboard.json"]) {
      t.equal(
        await host.sh(`cat /usr/share/doc/brine/conf/${file}`),
        readFileSync(join(PROJECT_DIR, "conf", file), "utf8").trim(),
      );
    }
    t.ok(await logrotatePasses(), "logrotate takes Brine's rules beside Salt's");
  });

  await step("a swap that cannot work leaves Salt running", async (t) => {
    const pid = await mainPid();
    t.match(await host.try("brine-master swap in --dry-run"), { code: 0, stdout: `Would write ${DROP_INS}/` });
    host.write("/etc/salt/master.d/tcp.conf", "transport: tcp\n");
    t.match(await host.try("brine-master swap in"), { code: 1, stdout: /^FAIL.*transport/m, stderr: "SWAP_REFUSED" });
    await host.sh("rm /etc/salt/master.d/tcp.conf");
    t.equal(await mainPid(), pid, "a dry run and a failed check restart nothing");

    // Only inside the unit, so the check cannot know.
    host.write(`${DROP_INS}/site.conf`, "[Service]\nEnvironment=BRINE_SALT_PYTHON=/nowhere\n");
    await host.sh("systemctl daemon-reload");
    t.match(await host.try("brine-master swap in"), { code: 1, stderr: /did not start: .*\/nowhere.*Salt is back/ });
    t.equal(await running(), "Salt");
    await host.sh(`rm ${DROP_INS}/site.conf; rmdir ${DROP_INS}; systemctl daemon-reload`);
    await minionsReturn("salt");
  });

  await step("Salt is put back when a minion does not follow", async (t) => {
    const swap = host.start("brine-master swap in --timeout 30");
    await swap.waitForOutput(/2 minions answered a ping before/, PATIENT);
    await host.sh("systemctl kill --signal=STOP minion-web1");
    await swap.closed;
    t.match(swap, { exit: { code: 1 }, stdout: /^ {2}web1: /m, stderr: /did not answer within 30 s. Salt is back/ });
    t.equal(await running(), "Salt");
    await host.sh("systemctl kill --signal=CONT minion-web1");
    await minionsReturn("salt");
  });

  await step("swap in", async (t) => {
    host.write(`${DROP_INS}/override.conf`, "[Service]\nExecStart=\nExecStart=/usr/bin/salt-master -l info\n");
    await host.sh("systemctl daemon-reload");
    t.match(await host.sh(commandsIn("docs/swapping.md", "## 2. Swap in")[0]), "2 minions answered after it");
    const pid = await mainPid();
    t.equal(await running(), "Brine");
    t.match(await host.sh(`ps -o user=,args= ${pid}`), /^salt .* --log-level info$/, "as salt, with the site's flags");
    t.equal(await host.property("salt-syndic", "ActiveState"), "active");
    t.match(await host.sh("brine-master swap in"), "runs Brine already");
    t.equal(await mainPid(), pid);
    t.strictSame(await ping("salt"), ALL_TRUE);
    t.match(await host.sh("brine-fleet"), /master.*web1/s);
  });

  await step("a highstate that manages and watches salt-master keeps Brine", async (t) => {
    host.write("/srv/salt/top.sls", "base: {master: [master]}\n");
    host.write(
      "/srv/salt/master.sls",
      `/etc/salt/master.d/managed.conf:
  file.managed: [contents: "keep_jobs_seconds: 7200"]
salt-master:
  service.running: [enable: True, watch: [file: /etc/salt/master.d/managed.conf]]
`,
    );
    const highstate = async () => {
      const { master } = JSON.parse(await host.sh("brine master state.apply -t 120 --out=json"));
      return Object.values(master).find(({ name }) => name === "salt-master");
    };
    const before = await mainPid();
    t.match(await highstate(), { result: true, comment: "Service restarted" });
    const after = await mainPid();
    t.not(after, before);
    t.equal(await running(), "Brine");
    t.match(await highstate(), { result: true, comment: "already running" });
    t.equal(await mainPid(), after);
  });

  await step("an upgrade of Salt's package keeps Brine", async (t) => {
    await installMasterPackage(host, 2);
    t.equal(await running(), "Brine");
    t.strictSame(await ping("brine"), ALL_TRUE);
  });

  await step("the hardened unit lets runners work", async (t) => {
    const exposure = /exposure level .*: ([\d.]+)/.exec(await host.sh("systemd-analyze security salt-master"))[1];
    t.match(readFileSync(join(PROJECT_DIR, "docs/operations.md"), "utf8"), `rates the running unit ${exposure},`);
    host.write("/etc/sudoers.d/salt", "salt ALL=(ALL) NOPASSWD: ALL\n", 0o440);
    // salt-run works in its own process. This call goes to the master, as those of salt-api do.
    host.write(
      "/root/runner.py",
      `import sys, salt.config, salt.runner
options = salt.config.master_config("/etc/salt/master")
client = salt.runner.RunnerClient({**options, "master_uri": "tcp://127.0.0.1:4506"})
key = open("/var/cache/salt/master/.salt_key").read()
print(client.cmd_sync({"fun": "salt.cmd", "arg": ["cmd.shell", sys.argv[1]], "key": key}, timeout=200))
`,
    );
    const inRunner = (command) => host.sh(`/opt/saltstack/salt/bin/python3 runner.py '${command}'`);
    const output = await inRunner(
      "cat /proc/self/cgroup; sudo touch /tmp/ran /root/ran /usr/local/ran; sudo mount -t tmpfs none /mnt",
    );
    t.match(output, "salt-master.service");
    t.equal((await host.try("ls /tmp/ran /root/ran /usr/local/ran")).code, 0, "sudo works, on the host's own files");
    t.match(output, /mount: .*permission denied/i);
  });

  await step("reload", async (t) => {
    const pid = await mainPid();
    host.write("/srv/more/new.sls", "{}\n");
    host.write("/etc/salt/master.d/roots.conf", "file_roots: {base: [/srv/salt, /srv/more]}\n");
    await host.sh("systemctl reload salt-master");
    t.match(await host.sh("brine web1 cp.list_master -t 60"), "new.sls");
    host.write("/etc/salt/master.d/broken.conf", "nodegroups: [\n");
    t.not((await host.try("systemctl reload salt-master")).code, 0, "a broken file fails it");
    await eventually(async () => /broken\.conf:\d/.test(await host.sh("journalctl --unit=salt-master")));
    await host.sh("rm /etc/salt/master.d/broken.conf; systemctl reload salt-master");
    t.equal(await mainPid(), pid);
  });

  await step("the upgrade runbook, under a stream of jobs, loses none", async (t) => {
    // Each job leaves a line on each minion. A command that finds no master says so, with status 69.
    const stream = host.start(`for ((job = 1; ; job++)); do
        [ ! -e enough ] || break
        jid=$(brine --async '*' cmd.shell "echo $job >> /root/ran-{{grains.id}}" template=jinja) && status=0 || status=$?
        echo $job $status \${jid##* }
        sleep 0.5
      done`);
    const jobs = () =>
      stream.stdout
        .split("\n")
        .slice(0, -1)
        .map((line) => line.split(" "));
    const moreJobs = (count, from = jobs().length) => stream.until(() => jobs().length >= from + count, PATIENT);
    const pid = await mainPid();
    await moreJobs(3);
    await host.sh(`echo '# from the old release' > ${DROP_INS}/00-brine.conf`);
    for (const block of commandsIn("docs/runbooks.md", "## Upgrade")) await host.sh(`cd new\n${block}`);
    await moreJobs(3);
    await host.sh("touch enough");
    await stream.closed;

    t.match(await host.sh("dpkg-query --show brine"), /-2$/);
    t.not(await mainPid(), pid);
    t.equal(await running(), "Brine");
    t.equal(await host.property("salt-master", "WatchdogUSec"), "1min", "the drop-in has this release's settings");
    const accepted = jobs().filter(([, status]) => status === "0");
    t.comment(`${accepted.length} of ${jobs().length} jobs were accepted`);
    t.strictSame(
      jobs().filter(([, status]) => !["0", "69"].includes(status)),
      [],
      stream.stderr,
    );
    for (const [, , jid] of accepted) {
      const stored = `ls /var/cache/salt/master/jobs/$(printf ${jid} | sha256sum | sed -E 's|(..)(\\w+).*|\\1/\\2|')`;
      await eventually(() => host.sh(MINION_IDS.map((id) => `${stored}/${id}/return.p`).join("\n")), {
        ...PATIENT,
        what: `the returns of ${jid}`,
      });
    }
    for (const id of MINION_IDS) {
      const ran = (await host.sh(`sort -n ran-${id}`)).split("\n");
      t.strictSame(
        ran,
        accepted.map(([job]) => job),
        `${id} ran each accepted job once, and no other`,
      );
    }
  });

  await step("systemd's watchdog restarts a frozen master", async (t) => {
    const pid = await mainPid();
    await host.sh(`kill -STOP ${pid}`);
    await eventually(async () => ![pid, "0"].includes(await mainPid()), PATIENT);
    await host.sh("brine-master wait");
    t.equal((await host.sh("journalctl --unit=salt-master")).match(/Watchdog timeout/g).length, 1, "and no other");
    t.strictSame(await ping("brine"), ALL_TRUE);
  });

  await step("the logs are rotated, and the master writes on in the new files", async (t) => {
    await host.sh("logrotate --force /etc/logrotate.conf; brine web1 test.version -t 60");
    t.match(await host.sh("ls /var/log/salt"), /audit\.1\n.*master\.1/s);
    t.equal(await host.sh("stat -c '%U %a' /var/log/salt/audit /var/log/salt/audit.1"), "salt 600\nsalt 600");
    t.match(await host.sh("cat /var/log/salt/audit.1"), '"state.apply"');
    t.match(await host.sh("cat /var/log/salt/audit"), '"test.version"');
  });

  await step("the runbooks to rotate the master key and the AES key", async (t) => {
    const trusted = () => host.sh("cat /var/minions/*/etc/salt/pki/minion/minion_master.pub");
    const before = await trusted();
    for (const block of commandsIn("docs/keys.md", "## The master key")) await host.sh(block);
    t.not(await trusted(), before);
    t.equal(await host.sh("stat -c %U /etc/salt/pki/master/master.pem"), "salt");
    for (const block of commandsIn("docs/keys.md", "## The AES key")) await host.sh(block);
    t.strictSame(await ping("brine"), ALL_TRUE);
  });

  await step("the runbooks to back up and to restore", async (t) => {
    const [jid] = (await host.sh("brine web1 test.echo kept --show-jid")).match(/\d{20}/);
    for (const block of commandsIn("docs/runbooks.md", "## Back up")) await host.sh(block);
    await ping("brine");
    await host.sh("rm -r /etc/salt/pki /var/cache/salt/master/jobs");
    for (const block of commandsIn("docs/runbooks.md", "## Restore")) await host.sh(block);
    t.strictSame(await ping("brine"), ALL_TRUE);
    t.match(await host.sh(`brine-run jobs.lookup_jid ${jid}`), "kept");
  });

  await step("swap out", async (t) => {
    const pid = await mainPid();
    t.match(await host.sh("brine-master swap out --dry-run"), "Would remove");
    t.equal(await mainPid(), pid);
    t.match(await host.sh(commandsIn("docs/swapping.md", "## 4. Go back")[0]), "2 minions answered after it");
    t.equal(await running(), "Salt");
    t.equal(await host.sh(`ls ${DROP_INS}`), "override.conf");
    t.match(await host.sh("brine-master swap out"), "nothing to undo");
  });

  await step("Brine's own unit runs, and a swap takes over from it", async (t) => {
    await host.sh("systemctl disable salt-master; systemctl enable --now brine-master");
    t.strictSame([await running(), await running("brine-master")], ["nothing", "Brine"]);
    await minionsReturn("brine");
    await host.sh("brine-master swap in");
    t.strictSame([await running(), await running("brine-master")], ["Brine", "nothing"]);
    t.equal((await host.try("systemctl is-enabled salt-master brine-master")).stdout, "enabled\ndisabled\n");
  });

  await step("removing the package puts Salt back", async (t) => {
    await host.sh(commandsIn("docs/install.md", "## Upgrading and removing")[0]);
    t.equal(await running(), "Salt");
    t.strictSame(await ping("salt"), ALL_TRUE);
    await host.sh("dpkg --purge brine");
    t.equal(await host.sh("find /opt /etc /usr -name '*brine*'"), "");
  });

  await step("the .rpm runs where it is unpacked, and as pid 1 it leaves no zombies", async (t) => {
    await host.sh(
      "mkdir /opt/unpacked; rpm2cpio brine-*.rpm | cpio --quiet -idD /opt/unpacked; systemctl stop salt-master",
    );
    const master = host.start("exec unshare --pid --fork --mount-proc /opt/unpacked/usr/bin/brine-master");
    await host.sh("/opt/unpacked/usr/bin/brine-master wait");
    await minionsReturn("/opt/unpacked/usr/bin/brine");
    t.match(await host.sh("/opt/saltstack/salt/bin/python3 runner.py 'cat /proc/1/comm'"), /\bsh\b/);
    const init = await host.sh("pgrep --parent $(pgrep --exact unshare)");
    await eventually(async () => !/Z/.test(await host.sh(`ps -o stat= --ppid ${init}`)));
    await host.sh(`kill ${init}`);
    t.match(await master.exited, { code: 0 });
    await host.sh("rm -r /opt/unpacked; systemctl start salt-master");
    await minionsReturn("salt");
  });

  await step("the .rpm's scripts do as the .deb's", async (t) => {
    await host.sh("rpm --install --nodeps brine-*.rpm");
    t.equal(await running(), "Salt");
    await host.sh("brine-master swap in");
    const pid = await mainPid();
    await host.sh("rpm --upgrade --replacepkgs --nodeps brine-*.rpm");
    t.not(await mainPid(), pid);
    t.equal(await running(), "Brine");
    await minionsReturn("brine");
    await host.sh("rpm --erase brine");
    t.equal(await running(), "Salt");
    t.equal(await host.sh("find /opt /etc /usr -name '*brine*'"), "");
  });

  await step("without Salt's package, Brine's rule rotates the log, until Salt comes", async (t) => {
    await host.sh(
      "systemctl stop salt-master; dpkg --purge salt-master; systemctl daemon-reload; dpkg --install new/brine_*.deb",
    );
    t.match(await host.try("brine-master swap in"), { code: 1, stderr: "enable --now brine-master" });
    t.match((await host.try("logrotate --debug /etc/logrotate.conf")).stderr, "considering log /var/log/salt/master");
    await installMasterPackage(host, 3);
    t.ok(await logrotatePasses());

    await host.sh("systemctl disable salt-master; systemctl enable --now brine-master; dpkg --remove brine");
    t.equal(await running(), "Salt", "Salt takes the place of Brine's own unit too");
    t.equal(await host.property("salt-master", "UnitFileState"), "enabled");
  });
});
