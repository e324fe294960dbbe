groups:
- name: windlass
  rules:
  - alert: WindlassDown
    # The second half sees a deployable whose pods have all gone, and so have no series.
    expr: >-
      max by (job) (up{job=~"windlass-.*"}) == 0
      or (max by (job) (max_over_time(up{job=~"windlass-.*"}[1h])) unless max by (job) (up))
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "No replica of {{ $labels.job }} answers. Run kubectl windlass doctor."}
  - alert: WindlassHasNoLeader
    expr: max by (job) (leader_election_master_status{job=~"windlass-.*"}) == 0
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "No replica of {{ $labels.job }} holds its Lease. Read their logs."}
  - alert: WindlassReviewsUnanswered
    expr: >-
      sum(rate(windlass_admission_reviews_total{outcome=~"failed|shed"}[5m]))
      / sum(rate(windlass_admission_reviews_total[5m])) > 0.01
    for: 5m
    labels: {severity: critical}
    annotations: {summary: "Over 1% of reviews get no verdict. If they are shed, add webhook replicas."}
  - alert: WindlassReviewsSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(windlass_admission_duration_seconds_bucket[5m]))) > 0.5
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Reviews are slow. Look for a costly CEL rule, or CPU throttling."}
  - alert: WindlassCertificateExpiring
    expr: min(windlass_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "The webhook's certificate expires within a week. Run kubectl windlass doctor."}
  - alert: WindlassBindsFailing
    expr: sum(rate(scheduler_schedule_attempts_total{job="windlass-scheduler", result="error"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The scheduler keeps failing to bind pods. Read its log."}
  - alert: WindlassQueueStarved
    expr: >-
      min by (queue) (windlass_queue_used < bool 0.5 * (windlass_queue_guaranteed > 0)) == 1
      and on (queue) max by (queue) (windlass_queue_waiting_pods) > 0
    for: 1h
    labels: {severity: warning}
    annotations: {summary: "The Queue {{ $labels.queue }} has waiting pods, and under half of its guarantee. Run kubectl windlass why."}
  - alert: WindlassReconcilesFailing
    expr: sum by (controller) (rate(windlass_reconciles_total{result="error"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The {{ $labels.controller }} controller keeps failing. Read its log."}
  - alert: WindlassAutoscalersLate
    expr: >-
      sum(rate(windlass_autoscaler_delay_seconds_sum[5m])) / sum(rate(windlass_autoscaler_delay_seconds_count[5m])) > 5
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Autoscalers miss their period. Raise --autoscaler-qps, or mend a slow metric source."}
