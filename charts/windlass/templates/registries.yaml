{{- /* What the webhook and the audit need to verify signatures: args, mounts and annotations, as JSON. */}}
{{- define "windlass.registries" -}}
{{- $args := list "--registry-config=/etc/windlass/registries/registries.json" }}
{{- if .Values.trustedRoot }}
{{- $args = append $args "--trusted-root=/etc/windlass/registries/trusted-root.json" }}
{{- end }}
{{- $mounts := dict "registries" (dict "configMap" (dict "name" (include "windlass.name" (list . "registries")))) }}
{{- range .Values.registrySecrets }}
{{- $_ := set $mounts . (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- $checksum := list (.Values.registries | default dict) (.Values.trustedRoot | default "") | toJson | sha256sum }}
{{- dict "args" $args "mounts" $mounts "annotations" (dict "windlass.dev/registries-checksum" $checksum) | toJson }}
{{- end }}

{{- if or .Values.webhook.enabled .Values.controller.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "windlass.metadata" (list . "registries") }}
data:
  registries.json: {{ .Values.registries | default dict | toJson | quote }}
  {{- with .Values.trustedRoot }}
  {{- if not (fromJson .).mediaType }}
  {{- fail "trustedRoot is no Sigstore trusted root; pass its JSON file with --set-file" }}
  {{- end }}
  trusted-root.json: {{ fromJson . | toJson | quote }}
  {{- end }}
{{- end }}
{{- if .Values.webhook.enabled }}
---
# The webhook writes the data.
apiVersion: v1
kind: ConfigMap
{{ include "windlass.metadata" (list . "verified-images") }}
{{- end }}
