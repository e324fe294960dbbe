{{- if .Values.crds.install }}
{{ .Files.Get "generated/crds.yaml" }}
{{- end }}
