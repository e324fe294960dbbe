{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "windlass.clusterMetadata" (list . "critical") }}
value: 1000000000
description: For Windlass's own pods, which other pods need in order to start.
{{- end }}
