{{- if and .Values.controller.enabled .Values.controller.controllers.namespaceTemplate }}
{{- $self := list . "namespace-templates" }}
# RBAC cannot leave namespaces out of a cluster-wide grant, nor limit whom a binding names. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "windlass.clusterMetadata" $self }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ["", networking.k8s.io, rbac.authorization.k8s.io]
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [serviceaccounts, resourcequotas, limitranges, configmaps, networkpolicies, rolebindings]
  matchConditions:
  - name: by-the-controller
    expression: request.userInfo.username == {{ include "windlass.controllerUser" . | quote }}
  variables:
  - name: isGrant
    expression: request.resource.resource == 'rolebindings' && request.operation != 'DELETE'
  validations:
  - expression: {{ include "windlass.isNotExempt" . | quote }}
    message: NamespaceTemplates do not reach into exempt namespaces; see the chart's exemptNamespaces
  - expression: >-
      !variables.isGrant ||
      object.roleRef.kind == 'ClusterRole' && object.roleRef.name in {{ .Values.controller.bindableRoles | default list | toJson }}
    message: this role may not be bound; add the ClusterRole to the chart's controller.bindableRoles
  - expression: >-
      !variables.isGrant || object.?subjects.orValue([]).all(s,
        s.kind == 'ServiceAccount' ? s.?namespace.orValue('') != {{ quote .Release.Namespace }} :
        s.kind == 'Group' ? !(s.name in request.userInfo.groups) : s.name != request.userInfo.username)
    message: a NamespaceTemplate may not grant rights to Windlass's own account, or to a group that it is in
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "windlass.clusterMetadata" $self }}
spec:
  policyName: {{ include "windlass.name" $self }}
  validationActions: [Deny]
{{- end }}
