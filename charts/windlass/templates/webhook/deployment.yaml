{{- if .Values.webhook.enabled }}
{{- $own := .Values.webhook }}
{{- $self := list . "webhook" }}
{{- $name := include "windlass.name" $self }}
{{- $args := list (printf "--port=%v" $own.port) (print "--service-name=" $name) (print "--registration=" $name) }}
{{- $args = append $args "--shutdown-delay=5s" }}
{{- $args = append $args (print "--exempt-namespaces=" (include "windlass.exemptNamespaces" . | fromJsonArray | join ",")) }}
{{- with $own.trustedControllers }}
{{- $args = append $args (print "--trusted-controllers=" (join "," .)) }}
{{- end }}
{{- $registries := include "windlass.registries" . | fromJson }}
{{- $args = concat $args $registries.args }}
{{- $args = append $args (printf "--registry-timeout=%dms" (mul $own.timeoutSeconds 400)) }}
{{- $args = append $args (print "--verified-images=" (include "windlass.name" (list . "verified-images"))) }}
{{- $mounts := $registries.mounts }}
{{- $annotations := $registries.annotations }}
{{- if or $own.tls.certManager.enabled $own.tls.existingSecret }}
{{- $args = concat $args (list "--tls-cert-file=/etc/windlass/tls/tls.crt" "--tls-private-key-file=/etc/windlass/tls/tls.key") }}
{{- $_ := set $mounts "tls" (dict "secret" (dict "secretName" ($own.tls.existingSecret | default (print $name "-certificate")))) }}
{{- if $own.tls.certManager.enabled }}
{{- $args = append $args "--tls-ca-file=/etc/windlass/tls/ca.crt" }}
{{- else if $own.tls.caBundle }}
{{- $args = append $args "--tls-ca-file=/etc/windlass/ca/ca.crt" }}
{{- $_ := set $mounts "ca" (dict "configMap" (dict "name" (print $name "-ca"))) }}
{{- $_ := set $annotations "windlass.dev/ca-checksum" (sha256sum $own.tls.caBundle) }}
{{- end }}
{{- else }}
{{- $args = append $args (print "--tls-secret=" $name "-tls") }}
{{- end }}
{{- with $own.tls.clientAuth.caConfigMap }}
{{- $args = append $args "--client-ca-file=/etc/windlass/client-ca/ca.crt" }}
{{- $_ := set $mounts "client-ca" (dict "configMap" (dict "name" .)) }}
{{- end }}
{{- with $own.tls.clientAuth.names }}
{{- $_ := required "webhook.tls.clientAuth.names needs webhook.tls.clientAuth.caConfigMap" $own.tls.clientAuth.caConfigMap }}
{{- $args = append $args (print "--client-names=" (join "," .)) }}
{{- end }}
{{- $env := list (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
{{- include "windlass.deployable" (dict "root" . "component" "webhook" "args" $args "env" $env "mounts" $mounts "annotations" $annotations "ports" (dict "https" $own.port)) }}
---
apiVersion: v1
kind: Service
{{ include "windlass.metadata" $self }}
spec:
  selector: {{- include "windlass.selector" $self | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: https}
{{- end }}
