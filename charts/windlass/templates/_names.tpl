{{- define "windlass.fullname" -}}
{{- if eq .Release.Namespace "default" }}
{{- fail "Windlass exempts its own namespace from admission, so it cannot live in default; pass --namespace windlass-system --create-namespace" }}
{{- end }}
{{- contains "windlass" .Release.Name | ternary .Release.Name (printf "%s-windlass" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* The templates that take a deployable are called with (list $ "webhook"). */}}
{{- define "windlass.name" -}}
{{ include "windlass.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "windlass.selector" -}}
app.kubernetes.io/name: windlass
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "windlass.labels" -}}
{{ include "windlass.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "windlass.clusterMetadata" -}}
metadata:
  name: {{ include "windlass.name" . }}
  labels: {{- include "windlass.labels" . | nindent 4 }}
{{- end }}

{{- define "windlass.metadata" -}}
{{ include "windlass.clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* A JSON list. */}}
{{- define "windlass.exemptNamespaces" -}}
{{ append (.Values.exemptNamespaces | default list) .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "windlass.controllerUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "windlass.name" (list . "controller") }}
{{- end }}
