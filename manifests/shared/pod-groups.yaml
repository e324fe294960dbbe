# The PodGroup that Kubeflow, KubeRay and Spark create, for clusters that lack it.
# It belongs to another project, so create it and never apply it, as `kubectl windlass add-definitions` does.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, shortNames: [pg, pgs]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        description: Pods that start together. They join it by the label scheduling.x-k8s.io/pod-group.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              minMember: {type: integer, format: int32, minimum: 0, description: No pod starts until this many can.}
              minResources:
                type: object
                description: No pod starts until the cluster has this much free.
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$'
              scheduleTimeoutSeconds:
                type: integer
                format: int32
                description: How long the pods may hold room while they wait for approval or volumes.
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: MinMember, type: integer, jsonPath: .spec.minMember}
    - {name: Running, type: integer, jsonPath: .status.running}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
