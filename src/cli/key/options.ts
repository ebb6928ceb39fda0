import { type CommandLine, type OptionName, SHARED_OPTIONS } from "../command-line.js";
import { OUTPUT_OPTIONS } from "../printer.js";

const options = {
  "Actions (a glob may be several, separated by commas)": {
    list: ["-l, --list <state>", "accepted, unaccepted, rejected, denied or all"],
    list_all: ["-L, --list-all", "list every key (the default)"],
    accept: ["-a, --accept <glob>", "accept pending keys"],
    accept_all: ["-A, --accept-all", "accept every pending key"],
    reject: ["-r, --reject <glob>", "reject pending keys"],
    reject_all: ["-R, --reject-all", "reject every pending key"],
    delete: ["-d, --delete <glob>", "delete keys, in any state"],
    delete_all: ["-D, --delete-all", "delete every key"],
    print: ["-p, --print <glob>", "print public keys"],
    print_all: ["-P, --print-all", "print every public key"],
    finger: ["-f, --finger <glob>", "print fingerprints"],
    finger_all: ["-F, --finger-all", "print every fingerprint, the master's too"],
  },
  "Changing keys": {
    yes: ["-y, --yes", "do not ask"],
    include_accepted: ["--include-accepted", "reject accepted keys too"],
    include_rejected: ["--include-rejected", "accept rejected keys too"],
    include_denied: ["--include-denied", "accept or reject denied keys too"],
    include_all: ["--include-all", "both --include-accepted and --include-rejected"],
    rotate_aes_key: ["--rotate-aes-key <True|False>", "ask for a new shared key after a reject or delete"],
    preserve_minions: ["--preserve-minions <True|False>", "keep a deleted minion's data; needs preserve_minion_cache"],
  },
  "Making keys": {
    gen_keys: ["--gen-keys <name>", "write <name>.pem and <name>.pub"],
    gen_keys_dir: ["--gen-keys-dir <dir>", "where (default: here)"],
    keysize: ["--keysize <bits>", "2048 to 32768 (default: the config's keysize, or 2048)"],
    install_master_key: ["--install-master-key <file>", "make this private key the master's, from its next start"],
    gen_signature: ["--gen-signature", "sign the master's public key, for master_use_pubkey_signature"],
    priv: ["--priv <file>", "the key to sign with (default: master_sign.pem)"],
    pub: ["--pub <file>", "the key to sign (default: master.pub)"],
    signature_path: ["--signature-path <dir>", "where the signature goes (default: pki_dir)"],
    auto_create: ["--auto-create", "make the signing key if there is none"],
  },
  Output: OUTPUT_OPTIONS,
  Options: {
    ...SHARED_OPTIONS,
    log_level: ["--log-level <level>", "likewise"],
    quiet: ["-q, --quiet", "without effect, as in salt-key; --out=quiet hides the lists"],
  },
};

export const BRINE_KEY = {
  name: "brine-key",
  saltName: "salt-key",
  usage: "[options]",
  description: "Lists, accepts, rejects and deletes minions' keys, as salt-key does. The master need not be running.",
  examples: [
    "brine-key -L",
    "brine-key -f web1",
    "brine-key -a 'web*'",
    "brine-key -y -d web1,web2",
    "brine-key --gen-keys web3",
  ],
  options,
};

export type KeyLine = CommandLine<OptionName<typeof options>>;
