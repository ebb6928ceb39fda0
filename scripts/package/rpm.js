import { join } from "node:path";
import { GLIBC, HOME, maintainerScript, manifest, output, SUMMARY, write } from "./project.js";

const ARCHITECTURE = { x64: "x86_64", arm64: "aarch64" }[process.arch];

/** `$1` is the number of versions that will be installed afterwards. */
const SCRIPTS = {
  post: 'share_log_rotation; [ "$1" = 1 ] || after_upgrade',
  preun: '[ "$1" != 0 ] || before_removal',
  postun: '[ "$1" != 0 ] || after_removal',
  "transfiletriggerin -- /etc/logrotate.d": "share_log_rotation",
  "transfiletriggerpostun -- /etc/logrotate.d": "share_log_rotation",
};

/** Gives the path of the package. */
export function buildRpm({ root, work, out, version, release }) {
  const scripts = Object.entries(SCRIPTS).map(
    ([section, body]) => `%${section}\n${maintainerScript(body).replaceAll("%", "%%")}`,
  );
  const spec = `Name: brine
Version: ${version}
Release: ${release}
Summary: ${SUMMARY}
License: ${manifest.license}
AutoReqProv: no
Requires: glibc >= ${GLIBC}, libstdc++.so.6()(64bit), util-linux
Suggests: logrotate

%description
${manifest.description}.

%install
cp -al '${root}'/. %{buildroot}

${scripts.join("\n")}
%files
%defattr(-,root,root,-)
${HOME}
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/doc/brine
/usr/share/man/man1/*
`;
  const name = `brine-${version}-${release}.${ARCHITECTURE}.rpm`;
  const macros = {
    _topdir: join(work, "rpm"),
    _rpmdir: out,
    _build_name_fmt: name,
    _binary_payload: "w1T0.xzdio",
    // The files go in as they are: not stripped, recompressed or linked to by build id.
    __os_install_post: "%{nil}",
    debug_package: "%{nil}",
    _build_id_links: "none",
  };
  write(join(work, "brine.spec"), spec);
  const defines = Object.entries(macros).flatMap(([macro, value]) => ["--define", `${macro} ${value}`]);
  output("rpmbuild", ["-bb", "--target", ARCHITECTURE, ...defines, join(work, "brine.spec")]);
  return join(out, name);
}
