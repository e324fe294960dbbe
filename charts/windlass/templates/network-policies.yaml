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
  {{- $peers := list (dict "podSelector" (dict "matchLabels" (include "windlass.selector" (list $ $component) | fromYaml))) }}
  {{- $ports := list (dict "port" "metrics") }}
  {{- if eq $component "webhook" }}
  # A replica that has lost the API server asks the others whether they have.
  - {{ dict "ports" $ports "from" $peers | toJson }}
  - ports: [{port: https}]
    {{- with $own.webhookFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- with $own.egress }}
  egress: {{ eq $component "webhook" | ternary (append . (dict "ports" $ports "to" $peers)) . | toJson }}
  {{- end }}
{{- end }}
{{- end }}
