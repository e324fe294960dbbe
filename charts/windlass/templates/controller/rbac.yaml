{{- if .Values.controller.enabled }}
{{- $self := list . "controller" }}
{{- $on := .Values.controller.controllers }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" $self }}
rules:
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- if $on.rollout }}
# Rollouts
- {apiGroups: [windlass.dev], resources: [rollouts], verbs: [get, list, watch, patch]}
- {apiGroups: [windlass.dev], resources: [rollouts/status, rollouts/scale], verbs: [patch]}
- {apiGroups: [windlass.dev], resources: [rollouts/finalizers], verbs: [update]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch]}
- {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [get, list, watch, patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, create, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, patch, delete]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, patch]}
- {apiGroups: [windlass.dev], resources: [autoscalers], verbs: [list, patch]}
{{- end }}
{{- if $on.autoscaler }}
# Autoscalers. The three wildcards are those of Kubernetes' own HorizontalPodAutoscaler controller.
- {apiGroups: [windlass.dev], resources: [autoscalers], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [autoscalers/status], verbs: [patch]}
- {apiGroups: [windlass.dev], resources: [rollouts], verbs: [get]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get, update]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
- {apiGroups: [external.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
{{- end }}
{{- if $on.nodePool }}
# NodePools
- {apiGroups: [windlass.dev], resources: [nodepools], verbs: [get, list, watch]}
- {apiGroups: [windlass.dev], resources: [nodepools/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- apiGroups: [""]
  resources: [pods, namespaces, limitranges, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [patch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
- {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [queues], verbs: [list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [get, patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [list]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch, delete]}
{{- end }}
{{- if $on.audit }}
# Audits
- apiGroups: [windlass.dev]
  resources: [admissionpolicies, admissionexceptions, sidecartemplates, rollouts]
  verbs: [list, watch]
- {apiGroups: [windlass.dev], resources: [admissionpolicies/status], verbs: [patch]}
- {apiGroups: [wgpolicyk8s.io], resources: [policyreports, clusterpolicyreports], verbs: [list]}
- apiGroups: [wgpolicyk8s.io]
  resources: [policyreports, clusterpolicyreports]
  resourceNames: [windlass]
  verbs: [create, patch, delete]
- {apiGroups: [""], resources: [namespaces, limitranges, pods, replicationcontrollers], verbs: [list, watch]}
- {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
{{- end }}
{{- if $on.sidecarTemplate }}
# SidecarTemplates
- {apiGroups: [windlass.dev], resources: [sidecartemplates], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [sidecartemplates/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, patch]}
- {apiGroups: [windlass.dev], resources: [rollouts], verbs: [get, patch]}
{{- end }}
{{- if $on.namespaceTemplate }}
# NamespaceTemplates
{{- $all := "[get, list, watch, create, update, delete]" }}
- {apiGroups: [windlass.dev], resources: [namespacetemplates], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [namespacetemplates/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [serviceaccounts, resourcequotas, limitranges, configmaps], verbs: {{ $all }}}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: {{ $all }}}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: {{ $all }}}
{{- with .Values.controller.bindableRoles }}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: {{ toJson . }}, verbs: [bind]}
{{- end }}
{{- if .Values.controller.grantableRules }}
# The guard holds these to grantableRules, so the controller need not have those rights itself.
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [escalate, bind]}
{{- end }}
{{- with .Values.controller.copyableSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get, list, watch, update, delete]}
# RBAC cannot limit this to names. The guard does.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}
---
{{- include "windlass.binding" (dict "root" . "component" "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "windlass.metadata" $self }}
rules:
{{ include "windlass.leaseRules" (include "windlass.name" $self) }}
{{- if and $on.nodePool .Values.controller.providerSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .Values.controller.providerSecrets }}, verbs: [get]}
{{- end }}
---
{{- include "windlass.binding" (dict "root" . "component" "controller" "namespace" .Release.Namespace) }}
{{- if $on.audit }}
---
# To have more kinds audited, grant `list` on them in a ClusterRole with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" (list . "audit") }}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {windlass.dev/aggregate-to-audit: "true"}
---
{{- include "windlass.binding" (dict "root" . "component" "controller" "name" (include "windlass.name" (list . "audit"))) }}
{{- end }}
{{- end }}
