{{- define "windlass.selectedMetadata" -}}
{{- $self := list .root .component -}}
metadata:
  name: {{ include "windlass.name" $self }}
  namespace: {{ quote .root.Release.Namespace }}
  labels: {{- merge (include "windlass.labels" $self | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- $own := .Values.monitoring }}
{{- range $component := list "webhook" "scheduler" "controller" }}
{{- if and $own.serviceMonitors.enabled (get $.Values $component).enabled }}
{{- $service := list $ (print $component "-metrics") }}
---
apiVersion: v1
kind: Service
{{ include "windlass.metadata" $service }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "windlass.selector" (list $ $component) | nindent 4 }}
  ports:
  - {name: metrics, port: {{ (get $.Values $component).metricsPort }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "windlass.selectedMetadata" (dict "root" $ "component" $component "labels" $own.serviceMonitors.labels) }}
spec:
  selector:
    matchLabels: {{- include "windlass.selector" $service | nindent 6 }}
  endpoints:
  - port: metrics
    interval: {{ $own.serviceMonitors.interval }}
    # The alerts and the dashboard tell our scheduler from kube-scheduler by this.
    relabelings: [{action: replace, targetLabel: job, replacement: windlass-{{ $component }}}]
{{- end }}
{{- end }}
{{- if $own.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "windlass.selectedMetadata" (dict "root" . "component" "alerts" "labels" $own.alerts.labels) }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $own.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "windlass.selectedMetadata" (dict "root" . "component" "dashboard" "labels" $own.dashboard.labels) }}
data:
  windlass.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
