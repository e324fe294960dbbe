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

{{/* A JSON list of names, and of prefixes that end with a star. */}}
{{- define "windlass.exemptNamespaces" -}}
{{- $all := append (.Values.exemptNamespaces | default list) .Release.Namespace }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- $all = concat $all (list "openshift" "openshift-*") }}
{{- end }}
{{- uniq $all | toJson }}
{{- end }}

{{/* The same as a JSON object: `names`, and `prefixes` without their stars. */}}
{{- define "windlass.exemptions" -}}
{{- $names := list }}
{{- $prefixes := list }}
{{- range include "windlass.exemptNamespaces" . | fromJsonArray }}
{{- if hasSuffix "*" . }}{{ $prefixes = append $prefixes (trimSuffix "*" .) }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- dict "names" $names "prefixes" $prefixes | toJson }}
{{- end }}

{{/* A CEL expression that holds for a request outside the exempt namespaces. */}}
{{- define "windlass.isNotExempt" -}}
{{- $exemptions := include "windlass.exemptions" . | fromJson -}}
!has(request.namespace) || !(request.namespace in {{ toJson $exemptions.names }}
{{- range $exemptions.prefixes }} || request.namespace.startsWith('{{ . }}'){{ end }})
{{- end }}

{{- define "windlass.controllerUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "windlass.name" (list . "controller") }}
{{- end }}
