{{- if .Values.controller.enabled }}
{{- $names := list }}
{{- range $name, $on := .Values.controller.controllers }}
{{- if $on }}{{ $names = append $names (lower $name) }}{{ end }}
{{- end }}
{{- if not $names }}
{{- fail "every entry of controller.controllers is off; switch one on, or set controller.enabled=false" }}
{{- end }}
{{- $exempt := include "windlass.exemptNamespaces" . | fromJsonArray | join "," }}
{{- $args := list (print "--controllers=" (join "," $names)) (print "--exempt-namespaces=" $exempt) }}
{{- $args = append $args (print "--lease-name=" (include "windlass.name" (list . "controller"))) }}
{{- $self := list . "controller" }}
{{- $files := dict "metric-sources.json" (.Values.metricSources | default dict | toJson) }}
{{- if and .Values.controller.controllers.nodePool .Values.scheduler.enabled }}
{{- $_ := set $files "scheduler.yaml" (include "windlass.schedulerConfig" .) }}
{{- $args = append $args "--scheduler-config=/etc/windlass/config/scheduler.yaml" }}
{{- end }}
{{- $args = append $args "--metric-sources=/etc/windlass/config/metric-sources.json" }}
{{- if .Values.controller.controllers.namespaceTemplate }}
{{- $webhook := include "windlass.name" (list . "webhook") }}
{{- $private := list (print $webhook "-tls") (print $webhook "-ca") (print $webhook "-certificate") .Values.webhook.tls.existingSecret }}
{{- range list .Values.controller.providerSecrets .Values.controller.secrets .Values.scheduler.secrets }}
{{- $private = concat $private (. | default list) }}
{{- end }}
{{- range .Values.controller.copyableSecrets }}
{{- if has . $private }}
{{- fail (printf "controller.copyableSecrets lists %s, which holds Windlass's own key or credentials; remove it, and put what tenants may have into another Secret" .) }}
{{- end }}
{{- $args = append $args (print "--copyable-secrets=" .) }}
{{- end }}
{{- range .Values.controller.copyableConfigMaps }}
{{- $args = append $args (print "--copyable-config-maps=" .) }}
{{- end }}
{{- end }}
{{- $mounts := dict "config" (dict "configMap" (dict "name" (include "windlass.name" $self))) }}
{{- range .Values.controller.secrets }}
{{- $_ := set $mounts . (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- $annotations := dict "windlass.dev/config-checksum" (toJson $files | sha256sum) }}
{{- if .Values.controller.controllers.audit }}
{{- $registries := include "windlass.registries" . | fromJson }}
{{- $args = concat $args $registries.args }}
{{- $mounts = merge $mounts $registries.mounts }}
{{- $annotations = merge $annotations $registries.annotations }}
{{- end }}
{{- include "windlass.deployable" (dict "root" . "component" "controller" "args" $args "mounts" $mounts "annotations" $annotations) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "windlass.metadata" $self }}
data: {{- toYaml $files | nindent 2 }}
{{- end }}
