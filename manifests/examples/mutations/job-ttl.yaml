# A finished Job goes after a day, unless it says otherwise or something else keeps its history.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: job-ttl
spec:
  match:
    namespaces: ["shop-*"]
  mutations:
  - name: ttl
    params: {seconds: 86400}
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      matchConditions:
      - name: has-no-ttl
        expression: "!has(object.spec.ttlSecondsAfterFinished)"
      - name: has-no-owner
        expression: "!has(object.metadata.ownerReferences)"
      reinvocationPolicy: Never
      mutations:
      - patchType: ApplyConfiguration
        applyConfiguration:
          expression: "Object{spec: Object.spec{ttlSecondsAfterFinished: params.seconds}}"
