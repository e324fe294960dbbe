# The Policy Working Group's report kinds, with open schemas, for clusters that lack them.
# It belongs to another project, so create it and never apply it, as `kubectl windlass add-definitions` does.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policyreports.wgpolicyk8s.io
spec:
  group: wgpolicyk8s.io
  scope: Namespaced
  names: {kind: PolicyReport, plural: policyreports, shortNames: [polr]}
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    additionalPrinterColumns:
    - {name: Pass, type: integer, jsonPath: .summary.pass}
    - {name: Fail, type: integer, jsonPath: .summary.fail}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicyreports.wgpolicyk8s.io
spec:
  group: wgpolicyk8s.io
  scope: Cluster
  names: {kind: ClusterPolicyReport, plural: clusterpolicyreports, shortNames: [cpolr]}
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    additionalPrinterColumns:
    - {name: Pass, type: integer, jsonPath: .summary.pass}
    - {name: Fail, type: integer, jsonPath: .summary.fail}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
