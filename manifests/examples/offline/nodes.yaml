# Nodes for `kubectl windlass explain --state`. They are not meant to be applied.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: large}
  status: {allocatable: {cpu: 8, memory: 32Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: small}
  status: {allocatable: {cpu: 1, memory: 2Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status: {allocatable: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}}
