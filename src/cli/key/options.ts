import { type CommandLine, type OptionName, SHARED_OPTIONS } from "../command-line.js";
import { OUTPUT_OPTIONS } from "../printer.js";

const options = {
  "Actions (a glob may be several, separated by commas)": {
    list: { flags: "-l, --list <state>", help: "accepted, unaccepted, rejected, denied or all" },
    list_all: { flags: "-L, --list-all", help: "list every key (the default)" },
    accept: { flags: "-a, --accept <glob>", help: "accept pending keys" },
    accept_all: { flags: "-A, --accept-all", help: "accept every pending key" },
    reject: { flags: "-r, --reject <glob>", help: "reject pending keys" },
    reject_all: { flags: "-R, --reject-all", help: "reject every pending key" },
    delete: { flags: "-d, --delete <glob>", help: "delete keys, in any state" },
    delete_all: { flags: "-D, --delete-all", help: "delete every key" },
    print: { flags: "-p, --print <glob>", help: "print public keys" },
    print_all: { flags: "-P, --print-all", help: "print every public key" },
    finger: { flags: "-f, --finger <glob>", help: "print fingerprints" },
    finger_all: { flags: "-F, --finger-all", help: "print every fingerprint, the master's too" },
  },
  "Changing keys": {
    yes: { flags: "-y, --yes", help: "do not ask" },
    include_accepted: { flags: "--include-accepted", help: "reject accepted keys too" },
    include_rejected: { flags: "--include-rejected", help: "accept rejected keys too" },
    include_denied: { flags: "--include-denied", help: "accept or reject denied keys too" },
    include_all: { flags: "--include-all", help: "both --include-accepted and --include-rejected" },
    rotate_aes_key: {
      flags: "--rotate-aes-key <True|False>",
      help: "ask for a new shared key after a reject or delete",
    },
    preserve_minions: {
      flags: "--preserve-minions <True|False>",
      help: "keep a deleted minion's data; needs preserve_minion_cache",
    },
  },
  "Making keys": {
    gen_keys: { flags: "--gen-keys <name>", help: "write <name>.pem and <name>.pub" },
    gen_keys_dir: { flags: "--gen-keys-dir <dir>", help: "where (default: here)" },
    keysize: { flags: "--keysize <bits>", help: "2048 (the default) to 32768" },
    gen_signature: { flags: "--gen-signature", help: "sign the master's public key, for master_use_pubkey_signature" },
    priv: { flags: "--priv <file>", help: "the key to sign with (default: master_sign.pem)" },
    pub: { flags: "--pub <file>", help: "the key to sign (default: master.pub)" },
    signature_path: { flags: "--signature-path <dir>", help: "where the signature goes (default: pki_dir)" },
    auto_create: { flags: "--auto-create", help: "make the signing key if there is none" },
  },
  Output: OUTPUT_OPTIONS,
  Options: {
    ...SHARED_OPTIONS,
    log_level: { flags: "--log-level <level>", help: "likewise" },
    quiet: { flags: "-q, --quiet", help: "without effect, as in salt-key; --out=quiet hides the lists" },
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
