# A pod can then run a private image only with credentials of its own, even if the node has it.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: always-pull
spec:
  match:
    namespaces: ["shop-*"]
  mutations:
  - name: always-pull
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      # This also covers the containers that later webhooks add.
      reinvocationPolicy: IfNeeded
      mutations:
      - patchType: ApplyConfiguration
        applyConfiguration:
          expression: |
            Object{spec: Object.spec{
              containers: object.spec.containers.map(c,
                Object.spec.containers{name: c.name, imagePullPolicy: 'Always'}),
              initContainers: object.spec.?initContainers.orValue([]).map(c,
                Object.spec.initContainers{name: c.name, imagePullPolicy: 'Always'})
            }}
