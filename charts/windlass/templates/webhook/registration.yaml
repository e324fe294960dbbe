{{- define "windlass.webhookEntry" -}}
{{- $own := .root.Values.webhook }}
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
    {{- if and $own.tls.existingSecret $own.tls.caBundle }}
    caBundle: {{ b64enc $own.tls.caBundle }}
    {{- end }}
  # What a cluster needs in order to start never waits for us.
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "windlass.exemptNamespaces" .root }}}
  {{- /* Only pods and claims are mutated, and a condition costs the API server time on each. */}}
  {{- if ne .name "mutate" }}
  matchConditions:
  - name: not-needed-to-start
    expression: >-
      !(request.resource.group in ['coordination.k8s.io', 'authentication.k8s.io', 'authorization.k8s.io'
      {{- if ne .name "advise" }}, 'windlass.dev'{{ end }}]) &&
      !(request.resource.resource == 'nodes' && 'system:nodes' in request.userInfo.?groups.orValue([]))
  {{- end }}
{{- end }}

{{- define "windlass.registrationMetadata" -}}
{{ include "windlass.clusterMetadata" (list . "webhook") }}
{{- if .Values.webhook.tls.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "windlass.name" (list . "webhook") }}
{{- end }}
{{- end }}

{{- if .Values.webhook.enabled }}
# The webhook writes `rules`, and with its own CA `caBundle`. Without rules, an entry admits everything.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "windlass.registrationMetadata" . }}
webhooks:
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
