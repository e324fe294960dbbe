{{- $audits := and .Values.controller.enabled .Values.controller.controllers.audit }}
{{- $name := include "windlass.name" (list . "lookups") }}
{{- if or .Values.webhook.enabled $audits }}
# What policies may look up. It is empty until a ClusterRole with this label adds to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" (list . "lookups") }}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {windlass.dev/aggregate-to-lookups: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "windlass.clusterMetadata" (list . "lookups") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
{{- if .Values.webhook.enabled }}
- {kind: ServiceAccount, name: {{ include "windlass.name" (list . "webhook") }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- if $audits }}
- {kind: ServiceAccount, name: {{ include "windlass.name" (list . "controller") }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
