{{- if and .Values.controller.enabled .Values.controller.controllers.namespaceTemplate }}
{{- $self := list . "namespace-templates" }}
{{- $grantable := .Values.controller.grantableRules | default list }}
# RBAC cannot leave namespaces out of a cluster-wide grant, nor limit whom a binding names, what a Role
# grants or which Secret is created. This does.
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
      resources: [serviceaccounts, resourcequotas, limitranges, configmaps, secrets, networkpolicies, roles, rolebindings]
  matchConditions:
  - name: by-the-controller
    expression: request.userInfo.username == {{ include "windlass.controllerUser" . | quote }}
  variables:
  - name: isGrant
    expression: request.resource.resource == 'rolebindings' && request.operation != 'DELETE'
  - name: isRole
    expression: request.resource.resource == 'roles' && request.operation != 'DELETE'
  - name: isSecret
    expression: request.resource.resource == 'secrets' && request.operation != 'DELETE'
  - name: grantable
    expression: {{ printf "dyn(%s)" (toJson $grantable) | quote }}
  validations:
  - expression: {{ include "windlass.isNotExempt" . | quote }}
    message: NamespaceTemplates do not reach into exempt namespaces; see the chart's exemptNamespaces
  - expression: >-
      !variables.isGrant ||{{ if $grantable }} object.roleRef.kind == 'Role' ||{{ end }}
      object.roleRef.kind == 'ClusterRole' && object.roleRef.name in {{ .Values.controller.bindableRoles | default list | toJson }}
    message: this role may not be bound; add the ClusterRole to the chart's controller.bindableRoles
  - expression: >-
      !variables.isGrant || object.?subjects.orValue([]).all(s,
        s.kind == 'ServiceAccount' ? s.?namespace.orValue('') != {{ quote .Release.Namespace }} :
        s.kind == 'Group' ? !(s.name in request.userInfo.groups) : s.name != request.userInfo.username)
    message: a NamespaceTemplate may not grant rights to Windlass's own account, or to a group that it is in
  - expression: >-
      !variables.isRole || !has(object.rules) || dyn(object.rules) == null || object.rules.all(rule,
        rule.apiGroups.all(group, rule.resources.all(resource, rule.verbs.all(verb,
          variables.grantable.exists(limit,
            (group in limit.apiGroups || '*' in limit.apiGroups) &&
            (resource in limit.resources || '*' in limit.resources) &&
            (verb in limit.verbs || '*' in limit.verbs))))))
    message: this Role grants more than the chart allows; narrow it, or add its rules to controller.grantableRules
  # Kubernetes would fill a Secret of this type with the token of any account that it names.
  - expression: >-
      !variables.isSecret || object.type != 'kubernetes.io/service-account-token' &&
      object.metadata.name in {{ .Values.controller.copyableSecrets | default list | toJson }}
    message: only copies of the chart's controller.copyableSecrets may be written, and no ServiceAccount's token
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "windlass.clusterMetadata" $self }}
spec:
  policyName: {{ include "windlass.name" $self }}
  validationActions: [Deny]
{{- end }}
