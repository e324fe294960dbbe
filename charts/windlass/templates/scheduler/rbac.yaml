{{- if .Values.scheduler.enabled }}
{{- $self := list . "scheduler" }}
{{- $lease := (include "windlass.schedulerConfig" . | fromYaml).leaderElection }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "windlass.clusterMetadata" $self }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes, namespaces, services, replicationcontrollers, resourcequotas], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [update, patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [windlass.dev], resources: [podapprovals, queues], verbs: [list, watch]}
- {apiGroups: [windlass.dev], resources: [podapprovals/status, queues/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
{{- include "windlass.binding" (dict "root" . "component" "scheduler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "windlass.clusterMetadata" $self }}
  namespace: {{ quote $lease.resourceNamespace }}
rules:
{{ include "windlass.leaseRules" $lease.resourceName }}
---
{{- include "windlass.binding" (dict "root" . "component" "scheduler" "namespace" $lease.resourceNamespace) }}
{{- end }}
