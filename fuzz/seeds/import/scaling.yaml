apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: s}
spec:
  scaleTargetRef: {name: web}
  fallback: {failureThreshold: 3, replicas: 2}
  triggers:
  - {type: prometheus, metadata: {serverAddress: 'http://p', query: up, threshold: '1'}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: web}
spec:
  strategy: {canary: {steps: [{setWeight: 5}, {analysis: {templates: [{templateName: t}]}}]}}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: t}
spec:
  metrics:
  - {name: m, count: 2, successCondition: 'result[0] > 1', provider: {prometheus: {query: up}}}
