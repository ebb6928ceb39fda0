/**
 * Every error code, with its usual remedy. `null` stands where the remedy depends on the case, and so comes with the
 * error. Scripts and alerts rely on the codes, which docs/errors.md explains.
 */
export const REMEDIES = {
  ADDRESS_NOT_ON_HOST: null,
  ALGORITHMS_CONFLICT: "Correct key_type, or replace the keys of the master and of every minion: see docs/crypto.md.",
  ALGORITHM_UNAVAILABLE: null,
  BIND_FAILED: "Check the host's limits on open files and memory, and any security policy that covers sockets.",
  CLUSTER_DRAIN_REFUSED: 'Bring the other members back first, or run "brine-master drain --force".',
  CLUSTER_FILE_UNREADABLE: "Correct the path, and let the master's user read the file.",
  CLUSTER_FORMAT_UNKNOWN: "Run the Brine that the other members run, or choose another brine.cluster.name.",
  CLUSTER_KEY_MISMATCH:
    "Copy master.pem and master.pub from a member, or choose another brine.cluster.name for a new cluster.",
  CLUSTER_LOGIN_REFUSED: "Check user, password, token or credentials_file under brine.cluster.",
  CLUSTER_NOT_IN_STEP:
    "They learn of it when this member is in step again. To act sooner, make the change on a ready member.",
  CONFIG_INVALID: "Take that file out of the include.",
  CONFIG_MISSING: "Name the directory that holds the master's config with -c. An empty file called master will do.",
  CONFIG_SYNTAX: null,
  CONFIG_UNREADABLE:
    "Run as a user who may read the config, mend the link or mount, or name another directory with -c.",
  CONTROL_DENIED: "Run the command as root, or as the master's user.",
  CONTROL_FAILED: "The master's log has the details.",
  CONTROL_UNKNOWN_COMMAND: "If it is starting, try again. If Brine was upgraded since it started, restart it.",
  DELIVERY_UNRECORDED: "Make room on the disk of cachedir, or let it be written, and try again.",
  EAUTH_PKI: "Use another module, such as pam or ldap (CVE-2024-38825).",
  EVENT_BUS_DENIED:
    "Run the command as root or the master's user, or add this publisher_acl user to the master's group.",
  FLEET_UNREADABLE: "Let the master's user read that file, or delete it to start an empty history.",
  IPV6_DISABLED: null,
  JOB_CACHE_UNREADABLE: null,
  JOB_NOT_PERMITTED: "No job was sent. Check the login, and publisher_acl or external_auth in the master's config.",
  JOB_REFUSED: "No job was sent. The master's log may say more.",
  JOB_UNCERTAIN: 'Some minions may have it. Look with "brine-run jobs.lookup_jid" before you run it again.',
  KEY_FOLDER_UNUSABLE: null,
  KEY_NOT_READABLE:
    "Run the command as root or the master's user, list this user in publisher_acl, or sign in with -a.",
  LOG_LEVEL_UNKNOWN: null,
  MASTER_KEY_MISSING:
    "Minions refuse a new signing key, so none was made. Correct master_sign_key_name or restore the file.",
  MASTER_KEY_UNREADABLE: null,
  MASTER_LOST: null,
  MASTER_NOT_ANSWERING: "It may be stopping, frozen or overloaded. Read its log, and restart it if this lasts.",
  MASTER_NOT_READY: 'Run "brine-master status", and read the log.',
  MASTER_NOT_RUNNING: null,
  MASTER_NOT_TRUSTED: "If the master's key was replaced on purpose, delete minion_master.pub in the minion's pki_dir.",
  MASTER_STILL_STARTING: "Nothing was sent. Its log says what it is waiting for.",
  MASTER_STOPPING: "Start it again once it has stopped.",
  MASTER_UNREACHABLE: null,
  MINION_CONFIG_INVALID: "Correct the file.",
  MINION_DATA_UNREADABLE: "Mend the cache, or target by id meanwhile.",
  NEEDS_SALT_RUN: null,
  NO_SUCH_WAITING_JOB: "Check the jid. A job stops waiting when every target has returned, or at its deadline.",
  NO_SUCH_JOB: 'Check the jid with "brine-run jobs.list_jobs". Jobs are kept for keep_jobs_seconds.',
  OPTION_REFUSED:
    "Remove the option if the site can do without it, or stay on Salt's master. See docs/compatibility.md.",
  PATH_UNUSABLE: null,
  PATTERN_INVALID: "Correct the regular expression. Python rejects it too.",
  PATTERN_UNSUPPORTED: "Write the regular expression without that construct.",
  PING_UNDELIVERED: 'Run "brine-master status", and try again when it is ready.',
  PORT_HELD_BY_CONNECTION: null,
  PORT_HELD_BY_MASTER: null,
  PORT_HELD_BY_ORPHAN: null,
  PORT_HELD_BY_PROGRAM: null,
  PORT_HOLDER_HIDDEN: null,
  PORT_INVALID: "Give publish_port, ret_port and brine.health.port three different numbers from 1 to 65535.",
  PORT_NOT_PERMITTED: "Look for a refusal by SELinux, AppArmor or systemd's SocketBindDeny in the system log.",
  PROGRAM_UNREADABLE: "Install Node and Brine where that user can read them, such as under /usr/local.",
  PUBKEY_SIGNATURE_MISSING: "Make it with `salt-key --gen-signature`, or turn master_use_pubkey_signature off.",
  PUBLISH_DAEMON_FAILED:
    "Check that the master's user can run Node and read Brine's files, and that zeromq is installed whole.",
  REQUEST_UNANSWERED:
    'The job may have been sent. Look for it with "brine-run jobs.list_jobs" before you run it again.',
  ROOT_UNKNOWN: 'Give the path that "brine-master check" names.',
  ROOT_UNREADABLE: null,
  ROTATION_NOT_REQUESTED:
    "Until the key rotates, a removed minion can read jobs. Make cachedir writable, and restart the master.",
  SALT_NEEDED: null,
  SALT_PYTHON_UNUSABLE: 'Mend its permissions or its disk, or set brine.salt_python to "none" to run without Salt.',
  SDB_FAILED: null,
  SIGN_IN_FAILED: "The master's log has the reason.",
  SOCK_DIR_IN_USE: null,
  SOCK_DIR_TOO_LONG: "Set sock_dir to a shorter path.",
  STATE_TOO_NEW: "Run the newer Brine, or delete the file: minions then sign in once more.",
  STOP_OVERDUE: "Look for a hung disk or network file system.",
  SWAP_FAILED: 'The master\'s log has more: "journalctl -u salt-master".',
  SWAP_REFUSED: null,
  SYSTEMD_FAILED: "Without systemd, stop salt-master and start brine-master yourself: see docs/swapping.md.",
  TARGET_INVALID: "Correct the target.",
  TARGET_TOO_SLOW: "Simplify the pattern, or raise brine.limits.regex_ms.",
  UNKNOWN_NODEGROUP: "No job was sent. Check its spelling, or define it under nodegroups.",
  USER_SWITCH_DENIED: null,
  USER_UNKNOWN: null,
} satisfies Record<string, string | null>;

export type ErrorCode = keyof typeof REMEDIES;

/** Another process holds what the master needs. It then exits with 4, as Salt's master does. */
export const OCCUPIED: ReadonlySet<ErrorCode> = new Set([
  "PORT_HELD_BY_CONNECTION",
  "PORT_HELD_BY_MASTER",
  "PORT_HELD_BY_ORPHAN",
  "PORT_HELD_BY_PROGRAM",
  "PORT_HOLDER_HIDDEN",
  "SOCK_DIR_IN_USE",
]);
