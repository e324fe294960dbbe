# Opts out, so it is admitted unchanged and runs as root.
apiVersion: v1
kind: Pod
metadata:
  name: pod-with-override
  namespace: windlass-demo
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsNonRoot: false
  containers:
  - name: main
    image: busybox
    command: [sh, -c, echo I am running as user $(id -u)]
