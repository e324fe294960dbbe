# Lets the group that a namespace's label names edit there. It needs the chart's values
# controller.controllers.namespaceTemplate=true and controller.bindableRoles={edit}.
apiVersion: windlass.dev/v1alpha1
kind: NamespaceTemplate
metadata:
  name: team-binding
spec:
  match:
    # The binding goes when the label does.
    namespaceSelector:
      matchExpressions: [{key: example.com/team, operator: Exists}]
  params:
  - name: team
    fieldPath: metadata.labels['example.com/team']
    pattern: "[a-z][a-z0-9-]*"
  resources:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: team}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: team-$(params.team)}
