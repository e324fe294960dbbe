# A whole new revision behind a preview Service, a smoke test, and a switch by hand.
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: api-preview}
spec: {ports: [{port: 80}]}
---
apiVersion: windlass.dev/v1alpha1
kind: Rollout
metadata: {name: api}
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  strategy:
    type: BlueGreen
    blueGreen:
      activeService: api
      previewService: api-preview
      checks: [{name: smoke}]
      autoPromote: false
      scaleDownDelay: 10m
  checks:
  - name: smoke
    job:
      spec:
        template:
          spec:
            containers:
            - {name: test, image: "busybox:1.37", command: ["true"]}
  template:
    metadata:
      labels: {app: api}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - {name: app, image: "busybox:1.36", command: [sleep, "3600"]}
