# Contradicts itself, so it is denied.
apiVersion: v1
kind: Pod
metadata:
  name: pod-with-conflict
  namespace: windlass-demo
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsNonRoot: true
    runAsUser: 0
  containers:
  - name: main
    image: busybox
    command: [sh, -c, echo I am running as user $(id -u)]
