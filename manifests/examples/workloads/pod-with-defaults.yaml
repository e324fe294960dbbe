# Says nothing about its user, so it gains runAsNonRoot and UID 1234.
apiVersion: v1
kind: Pod
metadata:
  name: pod-with-defaults
  namespace: windlass-demo
spec:
  restartPolicy: OnFailure
  containers:
  - name: main
    image: busybox
    command: [sh, -c, echo I am running as user $(id -u)]
