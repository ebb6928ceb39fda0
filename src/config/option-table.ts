// What Brine does with each option of Salt's master. Start-up, `brine-master check` and docs/compatibility.md follow it.
import { pyEquals, pyTruthy } from "../python-compat/builtins.js";
import type { Value } from "../python-compat/value.js";

type OptionClass = "honoured" | "handed to Salt" | "without effect" | "refused";

interface OptionGroup {
  readonly class: OptionClass;
  /** What the options are about, or why they are treated so. */
  readonly note: string;
  /** A name that ends in `*` stands for all that start so. */
  readonly names: readonly string[];
  /** Of a refused option: the value that is accepted all the same. Absent where that is any empty value. */
  readonly unless?: Value;
}

export const words = (text: string): string[] => text.trim().split(/\s+/);

function group(kind: OptionClass) {
  return (note: string, names: string, unless?: Value) => ({ class: kind, note, names: words(names), unless });
}
const honoured = group("honoured");
const handed = group("handed to Salt");
const withoutEffect = group("without effect");
const refused = group("refused");

export const OPTION_TABLE: readonly OptionGroup[] = [
  honoured("Loading the config", "default_include include root_dir"),
  honoured("The process and its folders", "id user pki_dir cachedir sock_dir pidfile permissive_pki_access"),
  honoured("Logging", "log_dir log_file log_level log_level_logfile"),
  honoured(
    "Ports",
    `interface ipv6 publish_port ret_port pub_hwm zmq_backlog zmq_filtering zmq_heartbeat_ivl zmq_heartbeat_timeout
     tcp_keepalive tcp_keepalive_idle`,
  ),
  honoured(
    "Signing in",
    `open_mode auto_accept autosign_file autoreject_file autosign_grains_dir autosign_timeout max_minions auth_events
     auth_events_autosign_grains minimum_auth_version request_server_ttl allow_minion_key_revoke`,
  ),
  honoured(
    "Keys and signatures",
    `keysize key_pass signing_key_pass master_sign_pubkey master_sign_key_name master_use_pubkey_signature
     master_pubkey_signature publish_session rotate_aes_key ping_on_rotate sign_pub_messages publish_signing_algorithm
     require_minion_sign_messages drop_messages_signature_fail key_type signing_algorithm encryption_algorithm
     symmetric_algorithm`,
  ),
  honoured(
    "Jobs and events",
    `timeout gather_job_timeout loop_interval job_cache job_cache_store_endtime keep_jobs keep_jobs_seconds unique_jid
     max_event_size ipc_write_buffer presence_events presence_id_tracking presence_id_ttl order_masters syndic_wait master_id`,
  ),
  honoured("Who may do what", "publisher_acl publisher_acl_blacklist sudo_acl peer mine_get nodegroups"),
  honoured("Minion data", "minion_data_cache minion_data_cache_events enforce_mine_cache preserve_minion_cache"),
  honoured(
    "The file server",
    `file_roots hash_type file_buffer_size file_ignore_glob file_ignore_regex fileserver_followsymlinks
     fileserver_ignoresymlinks fileserver_events roots_update_interval file_recv file_recv_max_size`,
  ),
  honoured(
    "Passed to minions for their state runs",
    `default_top env_order failhard jinja_env jinja_sls_env jinja_lstrip_blocks jinja_trim_blocks renderer state_aggregate
     state_auto_order state_events state_top state_top_saltenv top_file_merging_strategy`,
  ),
  honoured(
    "Pillar",
    `pillar_roots saltenv environment pillarenv pillarenv_from_saltenv pillar_source_merging_strategy pillar_merge_lists
     pillar_includes_override_sls pillar_safe_render_error on_demand_ext_pillar renderer_blacklist renderer_whitelist`,
  ),
  honoured(
    "Defaults of the `brine` command",
    "cli_summary show_jid state_output state_output_* state_verbose token_file",
  ),
  honoured("The largest number of Salt workers", "worker_threads"),

  handed(
    "External, cached and encrypted pillar",
    `ext_pillar ext_pillar_first exclude_ext_pillar git_pillar_* pillar_cache pillar_cache_backend pillar_cache_ttl
     pillar_opts decrypt_pillar decrypt_pillar_* gpg_* pass_* use_yamlloader_old allow_undefined`,
  ),
  handed(
    "File back ends other than `roots`",
    `fileserver_backend fileserver_verify_config gitfs_* hgfs_* svnfs_*
     minionfs_* s3fs_* azurefs_*`,
  ),
  handed("External top data", "master_tops"),
  handed(
    "Log-ins and tokens",
    `external_auth eauth_acl_module eauth_tokens eauth_tokens.* keep_acl_in_token permissive_acl token_expire
     token_expire_user_override django_auth_path django_auth_settings`,
  ),
  handed(
    "Runners and orchestration",
    `peer_run runner_dirs runner_returns master_roots lock_saltenv state_max_parallel test queue_dirs sqlite_queue_dir
     winrepo_* cache_runner_allow_minions_bank pillar_mask_output`,
  ),
  handed(
    "Reactors, engines and the schedule",
    "reactor reactor_* engines thorium* schedule event_match_type event_publish_timeout",
  ),
  handed(
    "An index of grains for the targets of runners",
    "enable_grain_trie_index grain_trie_build_batch_size grain_trie_max_list_size",
  ),
  handed("Returners", "event_return event_return_* master_job_cache ext_job_cache archive_jobs"),
  handed(
    "How Salt loads and runs modules",
    `extension_modules module_dirs utils_dirs outputter_dirs extmod_blacklist extmod_whitelist clean_dynamic_modules
     cython_enable optimization_order enable_gpu_grains enable_fqdns_grains features fips_mode http_* use_os_truststore`,
  ),

  withoutEffect(
    "They tune processes and caches that Brine does not have",
    `sock_pool_size cache_sreqs con_cache key_cache memcache_* fileserver_interval fileserver_list_cache_time
     maintenance_interval master_async_mworker master_mworker_max_inflight worker_pools worker_pools_enabled zmq_monitor
     event_publisher_niceness fileserver_update_niceness maintenance_niceness mworker_niceness mworker_queue_niceness
     pub_server_niceness req_server_niceness batch_manager_loop_interval ipc_write_timeout`,
  ),
  withoutEffect(
    "Node sets these itself; `zmq_heartbeat_timeout` finds dead peers",
    "tcp_keepalive_cnt tcp_keepalive_intvl",
  ),
  withoutEffect("Brine makes keys only for users that exist on the host", "client_acl_verify"),
  withoutEffect("Brine uses the hard limit that it is started with, such as `LimitNOFILE`", "max_open_files"),
  withoutEffect("Brine always makes the folders that it needs", "verify_env"),
  withoutEffect(
    "Brine has its own health endpoint and metrics",
    "master_stats master_stats_event_iter metrics tracing",
  ),
  withoutEffect(
    "Brine's log has one format, and is rotated from outside",
    "log_datefmt log_datefmt_logfile log_fmt_* log_granular_levels log_rotate_backup_count log_rotate_max_bytes",
  ),
  withoutEffect(
    "For transports and clusters that are refused below",
    `ssl disable_aes_with_tls tcp_master_* publish_drain_timeout pub_server_write_queue_size cluster_*`,
  ),
  withoutEffect(
    "Read by Salt's other programs, such as `salt`, `salt-api`, `salt-ssh` and `salt-syndic`",
    `show_timeout publish_timeout state_compress_ids key_logfile detect_remote_minions remote_minions_port
     salt_cp_chunk_size api_logfile api_pidfile rest_* netapi_* events_insecure_auth ssh_* roster* regen_thin
     thin_* min_extra_mods syndic_*`,
  ),
  withoutEffect(
    "Salt's own master makes no use of them with minions of 3006 or later",
    `auth_events_pend_autosign_grains conf_file dummy_pub local master_tops_first pillar_version
     request_server_aes_session search serial`,
  ),

  refused("Brine speaks only ZeroMQ", "transport", "zeromq"),
  refused("Brine's event bus is on Unix sockets", "ipc_mode", "ipc"),
  refused("Brine keeps grains, pillar and mine data in files", "cache", "localfs"),
  refused("Brine keeps pillar data in files", "pillar.cache_driver", "localfs"),
  refused("Brine keeps minion keys in files", "keys.cache_driver", "localfs_key"),
  refused("Brine does not join Salt's master cluster; see `brine.cluster`", "cluster_id"),
  refused("Brine signs minions in by Salt's default mode only", "auth_mode", 1),
  refused("Brine does not publish to `salt-ssh` hosts", "enable_ssh_minions"),
  refused("Brine does not answer SSDP discovery", "discovery"),
  refused("Brine matches permissions to targets by Salt's default rule only", "auth.enable_expanded_auth_matching"),
  refused("Brine has no range targets", "range_server", "range:80"),
  refused("Brine starts no extra Python processes; an engine can do the same", "ext_processes"),
  refused("A master serves its own files", "file_client", "local"),
];

/** A name given in full wins over a prefix. */
export function groupOf(option: string): OptionGroup | undefined {
  const covers = (name: string) => name.endsWith("*") && option.startsWith(name.slice(0, -1));
  return (
    OPTION_TABLE.find(({ names }) => names.includes(option)) ?? OPTION_TABLE.find(({ names }) => names.some(covers))
  );
}

export function isAccepted({ unless }: OptionGroup, value: Value): boolean {
  return unless === undefined ? !pyTruthy(value) : value === null || pyEquals(value, unless);
}
