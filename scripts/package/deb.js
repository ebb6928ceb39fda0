import { rmSync } from "node:fs";
import { join } from "node:path";
import { GLIBC, maintainerScript, manifest, output, SUMMARY, write } from "./project.js";

const ARCHITECTURE = { x64: "amd64", arm64: "arm64" }[process.arch];

const SCRIPTS = {
  postinst: `case $1 in
  configure) share_log_rotation; [ -z "$2" ] || after_upgrade ;;
  triggered) share_log_rotation ;;
esac`,
  prerm: '[ "$1" != remove ] || before_removal',
  postrm: '[ "$1" != remove ] || after_removal',
};

/** Gives the path of the package. */
export function buildDeb({ root, out, version, release }) {
  const control = `Package: brine
Version: ${version}-${release}
Architecture: ${ARCHITECTURE}
Maintainer: ${process.env.DEBEMAIL ?? "Brine <root@localhost>"}
Installed-Size: ${Number.parseInt(output("du", ["-sk", root]), 10)}
Depends: libc6 (>= ${GLIBC}), libstdc++6, util-linux
Suggests: logrotate, salt-master
Section: admin
Priority: optional
Description: ${SUMMARY}
 ${manifest.description}.
`;
  const sums = output("sh", ["-c", "find opt usr -type f -exec md5sum {} +"], { cwd: root });
  const dir = join(root, "DEBIAN");
  write(join(dir, "control"), control);
  write(join(dir, "md5sums"), sums);
  write(join(dir, "triggers"), "interest-noawait /etc/logrotate.d\n");
  for (const [name, body] of Object.entries(SCRIPTS))
    write(join(dir, name), `#!/bin/sh\n${maintainerScript(body)}`, 0o755);

  const path = join(out, `brine_${version}-${release}_${ARCHITECTURE}.deb`);
  // Every dpkg can read xz, which is not so for the zstd that Ubuntu's writes by default.
  output("dpkg-deb", ["--root-owner-group", "-Zxz", "-z1", "--build", root, path]);
  rmSync(dir, { recursive: true });
  return path;
}
