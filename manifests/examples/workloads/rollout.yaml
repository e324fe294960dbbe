# A Deployment's spec under another kind.
apiVersion: windlass.dev/v1alpha1
kind: Rollout
metadata:
  name: web
  namespace: windlass-demo
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: windlass
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: busybox:1.36
        command: [sleep, "3600"]
