{{- /*
A controller that is removed loses its rights before it is told to stop, and cannot undo its drains.
This Job does, after an uninstall and after an upgrade that switches NodePools off.
*/}}
{{- $hook := "" }}
{{- if and .Values.controller.enabled .Values.controller.controllers.nodePool }}
{{- $hook = "post-delete" }}
{{- else if .Release.IsUpgrade }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "windlass.name" (list . "controller"))).rules }}
{{- if has "nodepools" .resources }}{{ $hook = "post-upgrade" }}{{ end }}
{{- end }}
{{- end }}
{{- if $hook }}
{{- $self := list . "release" }}
{{- $name := include "windlass.name" $self }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
{{ include "windlass.metadata" $self }}
  annotations: {{ toJson $annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" $self }}
  annotations: {{ toJson $annotations }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "windlass.clusterMetadata" $self }}
  annotations: {{ toJson $annotations }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "windlass.metadata" $self }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $annotations | toJson }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "windlass.labels" $self | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      nodeSelector: {{- merge (dict) (.Values.controller.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" }}
      tolerations: {{- append (.Values.controller.tolerations | default list) $cordon | toYaml | nindent 6 }}
      securityContext: {{- include "windlass.podSecurityContext" . | nindent 8 }}
      containers:
      - name: release
        {{- include "windlass.container" . | nindent 8 }}
        {{- with .Values.controller.env }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        command: [windlass-controller]
        args: [--release-nodes, --metrics-port=0, --log-format={{ .Values.logFormat }}]
        resources: {{- toYaml .Values.controller.resources | nindent 10 }}
{{- end }}
