{{- define "windlass.schedulerConfig" -}}
{{- $fixed := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- $name := dig "leaderElection" "resourceName" (include "windlass.name" (list . "scheduler")) (.Values.scheduler.config | default dict) }}
{{- $lease := dict "resourceName" $name "resourceNamespace" (eq $name "kube-scheduler" | ternary "kube-system" .Release.Namespace) }}
{{- mergeOverwrite (set $fixed "leaderElection" $lease) (deepCopy (.Values.scheduler.config | default dict)) | toYaml }}
{{- end }}

{{- if .Values.scheduler.enabled }}
{{- $self := list . "scheduler" }}
{{- $config := include "windlass.schedulerConfig" . }}
{{- $args := list "--config=/etc/windlass/config/config.yaml" }}
{{- if .Values.scheduler.replaceDefaultScheduler }}
{{- $args = append $args "--replace-default-scheduler" }}
{{- end }}
{{- $mounts := dict "config" (dict "configMap" (dict "name" (include "windlass.name" $self))) }}
{{- range .Values.scheduler.secrets }}
{{- $_ := set $mounts . (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- $annotations := dict "windlass.dev/config-checksum" (sha256sum $config) }}
{{- include "windlass.deployable" (dict "root" . "component" "scheduler" "args" $args "mounts" $mounts "annotations" $annotations) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "windlass.metadata" $self }}
data:
  config.yaml: | {{- $config | nindent 4 }}
{{- end }}
