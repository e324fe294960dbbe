{{/*
What the three deployables share. It takes:
  root, component
  args, env, ports, annotations: for the pod
  mounts: by name, a volume source that appears under /etc/windlass/<name>
*/}}
{{- define "windlass.deployable" -}}
{{- $self := list .root .component }}
{{- $all := .root.Values }}
{{- $own := get $all .component }}
apiVersion: v1
kind: ServiceAccount
{{ include "windlass.metadata" $self }}
  {{- with $own.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "windlass.metadata" $self }}
spec:
  replicas: {{ $own.replicas }}
  {{- if eq .component "webhook" }}
  # A Service takes a moment to send reviews to a pod that has turned ready.
  minReadySeconds: 2
  {{- end }}
  selector:
    matchLabels: {{- include "windlass.selector" $self | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ $own.hostNetwork | default false | ternary 1 0 }}}
  template:
    metadata:
      labels: {{- merge (include "windlass.labels" $self | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $own.metricsPort) }}
      annotations: {{- merge (dict) (.annotations | default dict) ($own.podAnnotations | default dict) $scrape | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "windlass.name" $self }}
      priorityClassName: {{ $all.priorityClassName | default (include "windlass.name" (list .root "critical")) | quote }}
      enableServiceLinks: false
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $all.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      nodeSelector: {{- merge (dict) ($own.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $own.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $own.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "windlass.selector" $self | nindent 12 }}
      {{- end }}
      securityContext: {{- include "windlass.podSecurityContext" .root | nindent 8 }}
      containers:
      - name: {{ .component }}
        {{- include "windlass.container" .root | nindent 8 }}
        command: [windlass-{{ .component }}]
        args:
        - --namespace={{ .root.Release.Namespace }}
        - --metrics-port={{ $own.metricsPort }}
        - --log-format={{ $all.logFormat }}
        - --log-level={{ $all.logLevel }}
        {{- range concat .args ($own.extraArgs | default list) }}
        - {{ quote . }}
        {{- end }}
        {{- with concat (.env | default list) ($own.env | default list) }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        {{- range $name, $port := merge (dict "metrics" $own.metricsPort) (.ports | default dict) }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{- toYaml $own.resources | nindent 10 }}
      {{- with .mounts }}
        volumeMounts:
        {{- range $name, $_ := . }}
        - {name: {{ $name }}, mountPath: /etc/windlass/{{ $name }}, readOnly: true}
        {{- end }}
      volumes:
      {{- range $name, $source := . }}
      - {{ merge (dict "name" $name) $source | toJson }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "windlass.metadata" $self }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "windlass.selector" $self | nindent 6 }}
{{- end }}

{{/* It takes the root. `helm upgrade --reuse-values` leaves out the values that a chart has gained. */}}
{{- define "windlass.podSecurityContext" -}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- .Values.podSecurityContext | default $restricted | toYaml }}
{{- end }}

{{/* The fields that every container of ours has. It takes the root. */}}
{{- define "windlass.container" -}}
{{- $image := .Values.image }}
{{- $version := $image.digest | empty | ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Binds a role to a deployable. It takes root, component, and optionally name and namespace. */}}
{{- define "windlass.binding" -}}
{{- $self := list .root .component }}
{{- $name := .name | default (include "windlass.name" $self) }}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "windlass.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ include "windlass.name" $self }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/* The rules for holding one Lease. RBAC cannot limit `create` to a name. */}}
{{- define "windlass.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote . }}], verbs: [get, update]}
{{- end }}
