{{- if .Values.scheduler.enabled }}
{{- /* By `match`, as JSON: the profiles that ask for approval of those pods. */}}
{{- $profiles := dict }}
{{- range $profile := (.Values.scheduler.config | default dict).profiles }}
{{- $match := "" }}
{{- range concat (dig "plugins" "multiPoint" "enabled" (list) $profile) (dig "plugins" "permit" "enabled" (list) $profile) }}
{{- if eq .name "Approval" }}{{ $match = "{}" }}{{ end }}
{{- end }}
{{- range $profile.pluginConfig }}
{{- if eq .name "Approval" }}{{ $match = dig "match" (dict) (.args | default dict) | toJson }}{{ end }}
{{- end }}
{{- if $match }}
{{- $_ := set $profiles $match (append (get $profiles $match | default list) ($profile.schedulerName | default "windlass")) }}
{{- end }}
{{- end }}
{{- range $index, $json := keys $profiles | sortAlpha }}
{{- $match := fromJson $json }}
{{- $names := get $profiles $json }}
{{- $self := list $ (printf "approval-%d" $index) }}
---
# Closes the ways round approval: no scheduler, another scheduler, and a change after the bind.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "windlass.clusterMetadata" $self }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ $match.namespaceSelector | default dict | toJson }}
    objectSelector: {{ $match.objectSelector | default dict | toJson }}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods, pods/ephemeralcontainers, pods/resize]
  matchConditions:
  - name: not-exempt
    expression: {{ include "windlass.isNotExempt" $ | quote }}
  - name: not-a-static-pod
    expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
  {{- range $field, $not := dict "namespaces" "" "excludeNamespaces" "!" }}
  {{- with get $match $field }}
  - name: {{ kebabcase $field }}
    expression: {{ printf "%srequest.namespace.matches('^(%s)$')" $not (join "|" . | replace "*" ".*" | replace "?" ".") | quote }}
  {{- end }}
  {{- end }}
  variables:
  - name: isNew
    expression: request.operation == 'CREATE'
  - name: isBound
    expression: "!variables.isNew && has(oldObject.spec.nodeName)"
  validations:
  - expression: "!variables.isNew || !has(object.spec.nodeName)"
    message: pods here need approval, and spec.nodeName would skip it; remove it, or use node affinity
  - expression: '!variables.isNew || object.spec.schedulerName in {{ toJson $names }}'
    message: pods here need approval; set spec.schedulerName to {{ join " or " $names }}
  - expression: >-
      !variables.isBound ||
      object.spec.containers == oldObject.spec.containers &&
      object.spec.?initContainers == oldObject.spec.?initContainers &&
      object.spec.?ephemeralContainers == oldObject.spec.?ephemeralContainers
    message: this pod was approved as it is; to change its containers, create a new pod
  {{- with $match.objectSelector }}
  {{- $keys := keys (.matchLabels | default dict) | sortAlpha }}
  {{- range .matchExpressions }}{{ $keys = append $keys .key }}{{ end }}
  - expression: 'variables.isNew || {{ toJson $keys }}.all(k, object.metadata.?labels[?k] == oldObject.metadata.?labels[?k])'
    message: the labels that decide whether a pod needs approval cannot change
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "windlass.clusterMetadata" $self }}
spec:
  policyName: {{ include "windlass.name" $self }}
  validationActions: [Deny]
{{- end }}
---
# Bind this to whoever may approve. It is aggregated into no other role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" (list . "approver") }}
rules:
- {apiGroups: [windlass.dev], resources: [podapprovals], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
{{- end }}
