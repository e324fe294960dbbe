{{- $own := .Values.networkPolicies }}
{{- range $component := list "webhook" "scheduler" "controller" }}
{{- if and $own.enabled (get $.Values $component).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "windlass.metadata" (list $ $component) }}
spec:
  podSelector:
    matchLabels: {{- include "windlass.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $own.egress }}, Egress{{ end }}]
  ingress:
  - ports: [{port: metrics}]
    from: {{ $own.metricsFrom | default (list (dict "namespaceSelector" dict)) | toJson }}
  {{- if eq $component "webhook" }}
  - ports: [{port: https}]
    {{- with $own.webhookFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- with $own.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
