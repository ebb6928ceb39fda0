# Prometheus alert rules for Brine. They expect the masters' health ports to be scraped as the job "brine".
# docs/health.md explains each metric.
groups:
  - name: brine
    rules:
      - alert: BrineDown
        expr: up{job="brine"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer on its health port"
          description: Run "brine-master status" there, and read the log.

      - alert: BrineNotReady
        expr: brine_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          description: /readyz names the failing check. After a drain, run "brine-master resume".

      - alert: BrineJobsUndelivered
        expr: increase(brine_publications_total{outcome!="sent"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} could not deliver jobs ({{ $labels.outcome }})"
          description: The log has their job ids, and "brine-run jobs.delivery JID" shows which minions did not run each.

      # Where minions are often off, such as laptops, leave out reason="not-connected".
      - alert: BrineJobsDidNotRun
        expr: increase(brine_job_targets_missed_total{state="did-not-run", reason!="cancelled"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Minions of {{ $labels.instance }} did not run jobs ({{ $labels.reason }})"
          description: The log has the job ids. "brine-run jobs.delivery JID" names the minions, and "brine --retry JID" is safe.

      - alert: BrineJobsUncertain
        expr: increase(brine_job_targets_missed_total{state="uncertain"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Minions of {{ $labels.instance }} may have missed jobs ({{ $labels.reason }})"
          description: The log has the job ids. "brine-run jobs.delivery JID" names the minions; check them before a repeat.

      - alert: BrinePublishDaemonReplaced
        expr: increase(brine_watchdog_restarts_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} replaced its publish daemon ({{ $labels.reason }})"
          description: The log has the evidence, in the line that starts "replacing the publish daemon".

      - alert: BrinePublicationsDropped
        expr: increase(brine_publish_drops_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped jobs for slow minions"
          description: The log names the minions.

      - alert: BrineMinionsNotReceiving
        expr: brine_subscribers_missing > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} minions call {{ $labels.instance }} but get no jobs"
          description: Run "brine-master status" for their ids, and check firewalls on the way to the publish port.

      - alert: BrineMinionsSlow
        expr: brine_check_ok{check="subscribers"} == 0 and on (job, instance) brine_subscribers_slow > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Minions of {{ $labels.instance }} are not reading their jobs"
          description: Run "brine-master status" for their addresses and ids.

      - alert: BrineMinionsCannotDecrypt
        expr: brine_check_ok{check="decryption"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Sign-ins or requests keep failing to decrypt on {{ $labels.instance }}"
          description: /healthz?verbose gives the likely cause, and "brine-run manage.why" the minions.

      - alert: BrineSubscribersLost
        expr: brine_subscribers < 0.8 * max_over_time(brine_subscribers[1h])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost over a fifth of its subscribers"
          description: Run "brine-run manage.down" to see who is missing.

      - alert: BrineCheckFailing
        expr: brine_check_ok{affects="nothing", check!~"subscribers|decryption|git_remotes"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.instance }}"
          description: /healthz?verbose gives the figures and the next step.

      - alert: BrineJobCacheWritesFail
        expr: increase(brine_job_cache_write_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store jobs and returns"
          description: Make room under cachedir, or lower keep_jobs_seconds.

      - alert: BrineJobCacheRefusals
        expr: increase(brine_job_cache_refusals_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A minion of {{ $labels.instance }} is past its share of the job cache"
          description: The log names the minion. Its returns reach their callers, but are not stored.

      - alert: BrineServiceEventsLost
        expr: increase(brine_service_events_lost_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} lost events ({{ $labels.reason }})"
          description: The log says why, and names the sender if one has flooded.

      - alert: BrineEventListenerClosed
        expr: increase(brine_event_listener_closes_total{reason="slow-consumer"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} closed an event listener that stopped reading"
          description: That program has missed events.

      - alert: BrineClusterReturnsDropped
        expr: increase(brine_cluster_drops_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Members lack returns and events; {{ $labels.instance }} has logged why"
          description: Its outbox overflowed or was damaged, or NATS discarded history that it had not read. The member that took a return has it.

      - alert: BrineClusterEventsInDoubt
        expr: increase(brine_cluster_events_in_doubt_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events may have had no reaction"
          description: "The leader was lost while it had them. The log of {{ $labels.instance }} has their tags."

      - alert: BrineReturnsFailing
        expr: >-
          sum by (job, instance) (increase(brine_returns_failed_total[15m])) >= 5
          and sum by (job, instance) (increase(brine_returns_failed_total[15m]))
          > 0.25 * sum by (job, instance) (increase(brine_returns_total[15m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the returns to {{ $labels.instance }} report a failure"
          description: '"brine-fleet serve" shows the recent jobs, and where each failed.'

      - alert: BrineStateRunsFailing
        expr: increase(brine_returns_failed_total{kind="state"}[30m]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "State runs have failed on minions of {{ $labels.instance }}"
          description: '"brine-fleet --history" with a target names the states.'

      - alert: BrineHighstatesFailed
        expr: max by (job) (brine_minions_highstate{state="failed"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The last highstate of {{ $value }} minions failed"
          description: Run "brine-fleet --failed" for the minions and their states.

      - alert: BrineHighstatesStale
        expr: max by (job) (brine_minions_highstate{state="stale"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The last highstate of {{ $value }} minions is older than brine.fleet.stale_seconds"
          description: Run "brine-fleet --stale 26h", or with the time that you have set.

      - alert: BrineGitFetchFailing
        expr: brine_check_ok{check="git_remotes"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot fetch a git remote, and serves what it fetched last"
          description: '"brine-master status" names the remote and its last good fetch.'

      # A fetch that hangs reports no failure. Raise the time if your update interval is longer than half an hour.
      - alert: BrineGitRemoteStale
        expr: time() - brine_git_last_good_fetch_timestamp_seconds > 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not fetched {{ $labels.remote }} ({{ $labels.role }}) for over an hour"
          description: Minions get states or pillar as they were then.

      - alert: BrineReactorErrors
        expr: increase(brine_reactor_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Reactions fail to render or to run on {{ $labels.instance }}"
          description: '"brine-master status" has the last error, and the log has them all.'

      - alert: BrineOverloaded
        expr: histogram_quantile(0.9, rate(brine_event_loop_delay_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The event loop of {{ $labels.instance }} runs late"
          description: brine_request_seconds shows which commands are asked most and take longest.
