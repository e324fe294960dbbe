# Asks for the logging sidecar, and for Windlass's scheduler.
apiVersion: v1
kind: Pod
metadata:
  name: pod-with-sidecar
  namespace: windlass-demo
  annotations:
    windlass.dev/sidecars: logging
spec:
  schedulerName: windlass
  terminationGracePeriodSeconds: 1
  containers:
  - name: main
    image: busybox
    command: [sh, -c, echo hello >> /var/log/app/app.log; sleep 3600]
    resources:
      requests: {cpu: 10m}
