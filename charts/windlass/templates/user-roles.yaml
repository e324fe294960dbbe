{{- /*
Whoever may see or edit Deployments in a namespace may do the same with Rollouts and Autoscalers.
Promoting and aborting write the status.
*/}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" (list $ $role) }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- {apiGroups: [windlass.dev], resources: [rollouts, rollouts/scale, rollouts/status], verbs: [{{ $verbs }}]}
- {apiGroups: [windlass.dev], resources: [autoscalers], verbs: [{{ $verbs }}]}
{{- if eq $role "view" }}
- {apiGroups: [wgpolicyk8s.io], resources: [policyreports], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
