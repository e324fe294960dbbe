# Exact weights through an HTTPRoute, and a way back if errors rise. It needs the Gateway API, and a
# metric source named `default`. The Services have no selector: the Rollout writes it.
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: shop-canary}
spec: {ports: [{port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: public}]
  rules:
  - backendRefs: [{name: shop, port: 80, weight: 100}, {name: shop-canary, port: 80, weight: 0}]
---
apiVersion: windlass.dev/v1alpha1
kind: Rollout
metadata: {name: shop}
spec:
  replicas: 4
  selector:
    matchLabels: {app: shop}
  strategy:
    type: Canary
    canary:
      steps:
      - weight: {percent: 10}
      - check: {name: errors}
      - weight: {percent: 50}
      - approval: {}
      traffic:
        routes: [{kind: HTTPRoute, name: shop}]
        stableService: shop
        canaryService: shop-canary
        scaleDownDelay: 30s
  checks:
  - name: errors
    interval: 30s
    successes: 2
    prometheus:
      query: max(error_ratio{team="$(rollout.namespace)", revision="$(revision.new)"})
      max: "0.01"
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - {name: app, image: "busybox:1.36", command: [sleep, "3600"]}
