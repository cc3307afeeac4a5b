# Alerts on `etcdmend repo save --follow --metrics-listen`, scraped as the job etcdmend. See docs/backup.md.
groups:
  - name: etcdmend
    rules:
      - alert: EtcdBackupUnwatched
        expr: absent(etcdmend_repo_reachable == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No saver is running that can reach the repo.}
      - alert: EtcdBackupUntrusted
        expr: etcdmend_repo_problems > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The repo is behind, or may not restore. `etcdmend repo list --max-age 1m` says why."}
      - alert: EtcdSaverFailing
        expr: etcdmend_saver_failing == 1 or etcdmend_repo_reachable == 0 or up{job="etcdmend"} == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: This saver is down or cannot save. Its log says why.}
      - alert: EtcdBackupUndrilled
        expr: etcdmend_repo_reachable == 1 unless time() - etcdmend_drill_timestamp_seconds < 2 * 86400
        for: 1d
        labels: {severity: warning}
        annotations: {summary: No recent trial restore. Enable etcdmend-drill.timer on one host.}
