{{- define "windlass.webhookEntry" -}}
{{- $own := .root.Values.webhook }}
{{- $exemptions := include "windlass.exemptions" .root | fromJson }}
- name: {{ .name }}.windlass.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: {{ .failurePolicy | default $own.failurePolicy }}
  timeoutSeconds: {{ $own.timeoutSeconds }}
  clientConfig:
    service:
      name: {{ include "windlass.name" (list .root "webhook") }}
      namespace: {{ quote .root.Release.Namespace }}
      path: {{ .path }}
    {{- if include "windlass.helmKeepsCa" .root }}
    caBundle: {{ b64enc $own.tls.caBundle }}
    {{- end }}
  # What a cluster needs in order to start never waits for us.
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exemptions.names }}}
  matchConditions:
  {{- if $exemptions.prefixes }}
  - name: not-exempt
    expression: {{ include "windlass.isNotExempt" .root | quote }}
  {{- end }}
  - name: not-needed-to-start
    expression: >-
      !(request.resource.group in ['coordination.k8s.io', 'authentication.k8s.io', 'authorization.k8s.io'
      {{- if eq .name "enforce" }}, 'windlass.dev'{{ end }}]) &&
      {{- if hasPrefix "mutate" .name }}
      !(request.resource.group == 'windlass.dev' && request.resource.resource in ['admissionpolicies', 'admissionexceptions', 'sidecartemplates']) &&
      {{- end }}
      !(request.resource.resource == 'nodes' && 'system:nodes' in request.userInfo.?groups.orValue([]))
{{- end }}

{{- /*
Not empty where Helm has written the given caBundle. If the chart then left it out, Helm would
remove it, and every review would fail until a new pod had started.
*/}}
{{- define "windlass.helmKeepsCa" -}}
{{- $tls := .Values.webhook.tls }}
{{- if and $tls.existingSecret $tls.caBundle }}
{{- with lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" (include "windlass.name" (list . "webhook")) }}
{{- $isTheWebhooks := hasKey (.metadata.annotations | default dict) "windlass.dev/ca-keeper" }}
{{- if and (not $isTheWebhooks) (eq ((first .webhooks).clientConfig.caBundle | default "") (b64enc $tls.caBundle)) }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "windlass.registrationMetadata" -}}
{{- /* Without this, AKS adds to namespaceSelector, and Helm 4 then meets a conflict at every upgrade. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- with (include "windlass.exemptions" . | fromJson).prefixes }}
{{- $_ := set $annotations "windlass.dev/exempt-prefixes" (join "," .) }}
{{- end }}
{{- if not (include "windlass.helmKeepsCa" .) }}
{{- $_ := set $annotations "windlass.dev/ca-keeper" "webhook" }}
{{- end }}
{{- include "windlass.clusterMetadata" (list . "webhook") }}
  annotations: {{- merge (dict) (.Values.webhook.registrationAnnotations | default dict) $annotations | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.webhook.enabled }}
# The webhook writes `rules` and `caBundle`. Without rules, an entry admits everything.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "windlass.registrationMetadata" . }}
webhooks:
{{- include "windlass.webhookEntry" (dict "root" . "name" "mutate-once" "path" "/mutate/once") }}
  reinvocationPolicy: Never
{{- include "windlass.webhookEntry" (dict "root" . "name" "mutate" "path" "/mutate") }}
  reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "windlass.registrationMetadata" . }}
webhooks:
{{- include "windlass.webhookEntry" (dict "root" . "name" "enforce" "path" "/validate/enforce") }}
{{- include "windlass.webhookEntry" (dict "root" . "name" "advise" "path" "/validate/advise" "failurePolicy" "Ignore") }}
{{- end }}
