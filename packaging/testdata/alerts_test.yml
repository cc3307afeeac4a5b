rule_files: [../prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: all is well for a day, then the repo falls behind, then the saver fails, and then it is gone
    interval: 1m
    input_series:
      - {series: 'etcdmend_repo_reachable{job="etcdmend"}', values: 1x1600 stale}
      - {series: 'etcdmend_repo_problems{job="etcdmend"}', values: 0x1500 1x99 stale}
      - {series: 'etcdmend_saver_failing{job="etcdmend"}', values: 0x1550 1x49 stale}
      - {series: 'etcdmend_drill_timestamp_seconds{job="etcdmend"}', values: 0x1600 stale}
      - {series: 'up{job="etcdmend"}', values: 1x1600 0x100}
    promql_expr_test:
      - {eval_time: 1500m, expr: ALERTS, exp_samples: []}
      - eval_time: 1510m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EtcdBackupUntrusted"}', value: 1}]
      - eval_time: 1570m
        expr: *firing
        exp_samples: [{labels: '{alertname="EtcdBackupUntrusted"}', value: 1}, {labels: '{alertname="EtcdSaverFailing"}', value: 1}]
      - eval_time: 1620m
        expr: *firing
        exp_samples: [{labels: '{alertname="EtcdBackupUnwatched"}', value: 1}, {labels: '{alertname="EtcdSaverFailing"}', value: 1}]
  - name: one repo has never had a drill, and the other has had only one
    interval: 1m
    input_series:
      - {series: 'etcdmend_repo_reachable{instance="never"}', values: 1x4400}
      - {series: 'etcdmend_repo_reachable{instance="once"}', values: 1x4400}
      - {series: 'etcdmend_drill_timestamp_seconds{instance="once"}', values: 0x4400}
    promql_expr_test:
      - eval_time: 25h
        expr: &undrilled count by (instance) (ALERTS{alertstate="firing", alertname="EtcdBackupUndrilled"})
        exp_samples: [{labels: '{instance="never"}', value: 1}]
      - eval_time: 73h
        expr: *undrilled
        exp_samples: [{labels: '{instance="never"}', value: 1}, {labels: '{instance="once"}', value: 1}]
