# For `promtool test rules`. Each alert is silent while all is well, and fires after things go wrong at 20m.
rule_files: [../../charts/windlass/monitoring/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="windlass-webhook", pod="a"}', values: 1x20 0x30}
  - {series: 'up{job="windlass-webhook", pod="b"}', values: 0x50}
  - {series: 'up{job="windlass-controller"}', values: 1x20 stale}
  - {series: 'leader_election_master_status{job="windlass-scheduler", pod="a"}', values: 1x20 0x30}
  - {series: 'leader_election_master_status{job="windlass-scheduler", pod="b"}', values: 0x50}
  - {series: 'windlass_admission_reviews_total{outcome="denied"}', values: 0+100x50}
  - {series: 'windlass_admission_reviews_total{outcome="shed"}', values: 0x20 0+5x30}
  - {series: 'windlass_admission_duration_seconds_bucket{le="0.1"}', values: 0+100x20 2000x30}
  - {series: 'windlass_admission_duration_seconds_bucket{le="2"}', values: 0+100x50}
  - {series: 'windlass_admission_duration_seconds_bucket{le="+Inf"}', values: 0+100x50}
  - {series: 'windlass_certificate_expiry_timestamp_seconds{pod="a"}', values: 606100x50}
  - {series: 'windlass_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0x50}
  - {series: 'scheduler_schedule_attempts_total{job="windlass-scheduler", result="error"}', values: 0x20 0+1x30}
  - {series: 'scheduler_schedule_attempts_total{job="kube-scheduler", result="error"}', values: 0+1x50}
  - {series: 'windlass_reconciles_total{controller="rollout", result="error"}', values: 0x20 0+1x30}
  - {series: windlass_autoscaler_delay_seconds_count, values: 0+10x50}
  - {series: windlass_autoscaler_delay_seconds_sum, values: 0x20 0+100x30}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - expr: count by (alertname, job, controller) (ALERTS{alertstate="firing"})
    eval_time: 45m
    exp_samples:
    - {labels: '{alertname="WindlassDown", job="windlass-webhook"}', value: 1}
    - {labels: '{alertname="WindlassDown", job="windlass-controller"}', value: 1}
    - {labels: '{alertname="WindlassHasNoLeader", job="windlass-scheduler"}', value: 1}
    - {labels: '{alertname="WindlassReviewsUnanswered"}', value: 1}
    - {labels: '{alertname="WindlassReviewsSlow"}', value: 1}
    - {labels: '{alertname="WindlassCertificateExpiring"}', value: 1}
    - {labels: '{alertname="WindlassBindsFailing"}', value: 1}
    - {labels: '{alertname="WindlassReconcilesFailing", controller="rollout"}', value: 1}
    - {labels: '{alertname="WindlassAutoscalersLate"}', value: 1}
- interval: 1m
  input_series:
  - {series: 'windlass_queue_guaranteed{queue="starved", quota="gpu"}', values: 8x90}
  - {series: 'windlass_queue_used{queue="starved", quota="gpu"}', values: 8x20 2x70}
  - {series: 'windlass_queue_waiting_pods{queue="starved"}', values: 5x90}
  - {series: 'windlass_queue_guaranteed{queue="idle", quota="gpu"}', values: 8x90}
  - {series: 'windlass_queue_used{queue="idle", quota="gpu"}', values: 0x90}
  - {series: 'windlass_queue_waiting_pods{queue="idle"}', values: 0x90}
  promql_expr_test:
  - {expr: 'ALERTS{alertname="WindlassQueueStarved"}', eval_time: 20m, exp_samples: []}
  - expr: count by (queue) (ALERTS{alertname="WindlassQueueStarved", alertstate="firing"})
    eval_time: 85m
    exp_samples: [{labels: '{queue="starved"}', value: 1}]
