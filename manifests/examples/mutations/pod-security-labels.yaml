# A namespace that chooses no Pod Security level gets the baseline, with warnings for restricted.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: pod-security-labels
spec:
  match:
    namespaces: ["shop-*"]
  mutations:
  - name: levels
    params: {enforce: baseline, warn: restricted}
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
      reinvocationPolicy: Never
      mutations:
      - patchType: ApplyConfiguration
        applyConfiguration:
          expression: |
            Object{metadata: Object.metadata{labels: params.transformMapEntry(mode, level, {
              'pod-security.kubernetes.io/' + mode:
                object.metadata.?labels[?('pod-security.kubernetes.io/' + mode)].orValue(level)
            })}}
