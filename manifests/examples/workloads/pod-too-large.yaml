# Fits on no node, and says how near it came.
apiVersion: v1
kind: Pod
metadata:
  name: pod-too-large
  namespace: windlass-demo
spec:
  schedulerName: windlass
  containers:
  - name: main
    image: busybox
    command: [sleep, "3600"]
    resources:
      requests: {cpu: "512"}
