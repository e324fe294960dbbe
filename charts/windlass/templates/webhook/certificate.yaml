{{- if .Values.webhook.enabled }}
{{- $tls := .Values.webhook.tls }}
{{- $name := include "windlass.name" (list . "webhook") }}
{{- if and $tls.certManager.enabled $tls.existingSecret }}
{{- fail "set only one of webhook.tls.certManager.enabled and webhook.tls.existingSecret" }}
{{- else if $tls.certManager.enabled }}
{{- if not $tls.certManager.issuerRef }}
# A lasting CA, so that a renewed certificate needs no new caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "windlass.metadata" (list . "self-signed") }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "windlass.metadata" (list . "webhook-ca") }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ include "windlass.name" (list . "self-signed") }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "windlass.metadata" (list . "webhook-ca") }}
spec: {ca: {secretName: {{ $name }}-ca}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "windlass.metadata" (list . "webhook") }}
spec:
  secretName: {{ $name }}-certificate
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ $tls.certManager.issuerRef | default (dict "name" (print $name "-ca")) | toJson }}
{{- else if not $tls.existingSecret }}
# Empty: the replicas fill it with their CA and certificate.
apiVersion: v1
kind: Secret
{{ include "windlass.metadata" (list . "webhook-tls") }}
{{- else if $tls.caBundle }}
apiVersion: v1
kind: ConfigMap
{{ include "windlass.metadata" (list . "webhook-ca") }}
data:
  ca.crt: {{ quote $tls.caBundle }}
{{- end }}
{{- end }}
