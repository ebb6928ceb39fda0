// Puts real Salt on a Debian host, laid out as Salt's packages have it. Those are in no registry that the tests use.
import { join } from "node:path";
import { SALT_DIR } from "../../harness/salt-releases.js";
import { configText, NEWEST, runOrThrow } from "../support/index.js";

const SITE_PACKAGES = "lib/python3.11/site-packages";
const ONEDIR = "/opt/saltstack/salt";
const MINION_KEYS = "/etc/salt/pki/minion";
const COMMANDS = {
  salt: "salt_main",
  "salt-master": "salt_master",
  "salt-minion": "salt_minion",
  "salt-run": "salt_run",
};

/** Both have Salt's own timers. `master` is the minion that manages the master's host. */
const MINIONS = {
  master: { release: NEWEST, home: ONEDIR },
  web1: { release: "3006.30", home: "/opt/web1" },
};
export const MINION_IDS = Object.keys(MINIONS);

/** What bears on a swap in Salt's package: its unit, its rule for the log, and what an upgrade does to the unit. */
const MASTER_PACKAGE = {
  "DEBIAN/postinst": `#!/bin/sh -e
systemctl daemon-reload
systemctl enable salt-master
systemctl restart salt-master
`,
  "etc/logrotate.d/salt-common":
    "/var/log/salt/master {\n\tweekly\n\tmissingok\n\trotate 7\n\tcreate 0640 salt salt\n}\n",
  "usr/lib/systemd/system/salt-master.service": `[Service]
Type=notify
NotifyAccess=all
ExecStart=/usr/bin/salt-master
TimeoutStartSec=300
[Install]
WantedBy=multi-user.target
`,
  "usr/lib/systemd/system/salt-syndic.service":
    "[Unit]\nPartOf=salt-master.service\n[Service]\nExecStart=sleep infinity\n",
};

async function installRelease(host, { release, home }) {
  await host.sh(`python3 -m venv --without-pip ${home}`);
  const sources = [`${SALT_DIR}/libraries/.`, `${SALT_DIR}/${release}/${SITE_PACKAGES}/.`];
  await runOrThrow("cp", ["-a", ...sources, host.path(join(home, SITE_PACKAGES))], { timeoutMs: 600_000 });
  for (const [name, main] of Object.entries(COMMANDS)) {
    const script = `#!${home}/bin/python3\nfrom salt.scripts import ${main}\nif __name__ == "__main__":\n    ${main}()\n`;
    host.write(`${home}/bin/${name}`, script, 0o755);
  }
}

/** Installs that version of the master's package, or upgrades to it. */
export async function installMasterPackage(host, version) {
  for (const [path, text] of Object.entries(MASTER_PACKAGE)) {
    host.write(`/root/salt-master/${path}`, text, text.startsWith("#!") ? 0o755 : 0o644);
  }
  const control = `Package: salt-master\nVersion: ${version}\nArchitecture: all\nMaintainer: Test\nDescription: Salt\n`;
  host.write("/root/salt-master/DEBIAN/control", control);
  await host.sh("dpkg-deb --build salt-master && dpkg --install salt-master.deb");
}

/** Starts Salt's master as the user `salt`, a stand-in for its syndic, and the minions. */
export async function startSalt(host) {
  for (const minion of Object.values(MINIONS)) await installRelease(host, minion);
  host.write(
    "/etc/salt/master",
    configText({
      user: "salt",
      interface: "127.0.0.1",
      worker_threads: 3,
      auto_accept: true,
      enable_fqdns_grains: false,
      metadata_server_grains: false,
    }),
  );
  await host.sh(`for name in ${Object.keys(COMMANDS).join(" ")}; do ln -s ${ONEDIR}/bin/$name /usr/bin; done
    useradd --system --home-dir ${ONEDIR} salt
    install -d -o salt -g salt /etc/salt/pki/master /etc/salt/master.d /var/cache/salt/master /run/salt/master
    install -D -o salt -g salt -m 640 /dev/null /var/log/salt/master`);
  await installMasterPackage(host, 1);
  await host.sh("systemctl start salt-syndic");
  for (const [id, { home }] of Object.entries(MINIONS)) {
    const options = {
      id,
      master: "127.0.0.1",
      root_dir: `/var/minions/${id}`,
      enable_fqdns_grains: false,
      metadata_server_grains: false,
    };
    host.write(`/var/minions/${id}/minion`, configText(options));
    // A job finds the minion's keys at the usual path, as on a host of its own.
    const keys = `${options.root_dir}${MINION_KEYS}`;
    await host.sh(`mkdir -p ${keys} ${MINION_KEYS}
      systemd-run --unit=minion-${id} -p BindPaths=${keys}:${MINION_KEYS} ${home}/bin/salt-minion -c /var/minions/${id}`);
  }
}
