# Images, labels, resources, exec and a CEL rule. Audit only reports; change it to Enforce when the
# reports are clean.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: house-rules
spec:
  mode: Audit
  match:
    namespaces: ["shop-*"]
  rewrite:
    images: [{from: docker.io, to: registry.example.com/hub}]
  defaults:
    resources:
      requests: {cpu: 100m, memory: 64Mi}
  require:
    images: {registries: [registry.example.com], forbidLatest: true}
    labels: [{key: team}]
    resources: {limits: [memory]}
    exec: {allowedGroups: [sre]}
  rules:
  - name: few-replicas
    params: {max: 20}
    spec:
      matchConstraints:
        resourceRules:
        - apiGroups: [apps]
          apiVersions: [v1]
          operations: [CREATE, UPDATE]
          resources: [deployments, deployments/scale]
      validations:
      - expression: object.spec.?replicas.orValue(0) <= params.max
        messageExpression: "'use at most %d replicas'.format([params.max])"
