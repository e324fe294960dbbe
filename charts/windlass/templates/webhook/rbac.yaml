{{- if .Values.webhook.enabled }}
{{- $self := list . "webhook" }}
{{- $name := include "windlass.name" $self }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" $self }}
rules:
- apiGroups: [windlass.dev]
  resources: [admissionpolicies, admissionexceptions, sidecartemplates]
  verbs: [list, watch]
- apiGroups: [windlass.dev]
  resources: [admissionpolicies/status, admissionexceptions/status, sidecartemplates/status]
  verbs: [patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ $name }}]
  verbs: [list, watch, patch]
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
# The pod behind an exec, and the stored owner of a pod that a controller replaces.
- {apiGroups: [""], resources: [pods, replicationcontrollers], verbs: [get]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
# For `authorizer` in CEL.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
{{- include "windlass.binding" (dict "root" . "component" "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "windlass.metadata" $self }}
rules:
{{ include "windlass.leaseRules" $name }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "windlass.name" (list . "verified-images") }}], verbs: [list, watch, patch]}
# Only as dry runs, which find typos in the containers of our own kinds.
- {apiGroups: [""], resources: [podtemplates], verbs: [create]}
{{- if not (or .Values.webhook.tls.certManager.enabled .Values.webhook.tls.existingSecret) }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-tls], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
---
{{- include "windlass.binding" (dict "root" . "component" "webhook" "namespace" .Release.Namespace) }}
{{- end }}
