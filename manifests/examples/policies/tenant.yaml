# What every tenant's namespace has. It needs controller.controllers.namespaceTemplate=true.
apiVersion: windlass.dev/v1alpha1
kind: NamespaceTemplate
metadata:
  name: tenant
spec:
  match:
    namespaceSelector:
      matchExpressions: [{key: example.com/tenant, operator: Exists}]
  resources:
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: tenant}
    spec:
      hard: {pods: "100", persistentvolumeclaims: "20"}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: same-namespace-only}
    spec:
      podSelector: {}
      ingress: [{from: [{podSelector: {}}]}]
