# Follows a queue, keeps ten workers during office hours, and none when there is nothing to do.
apiVersion: windlass.dev/v1alpha1
kind: Autoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 0
  maxReplicas: 50
  idleAfter: 10m
  metrics:
  - type: Prometheus
    prometheus:
      query: sum(queue_length{queue="orders"})
      target: {type: AverageValue, averageValue: "30"}
  - type: Resource
    resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
  schedules:
  - {start: "0 8 * * 1-5", end: "0 19 * * *", timeZone: Asia/Seoul, minReplicas: 10}
  fallback: {replicas: 3, after: 2m}
