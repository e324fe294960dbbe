# Needs controller.controllers.nodePool=true in the chart.
apiVersion: windlass.dev/v1alpha1
kind: NodePool
metadata:
  name: gpu
spec:
  maxNodes: 16
  template:
    labels: {example.com/accelerator: h100, topology.kubernetes.io/zone: eu-1a}
    taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    allocatable: {cpu: "94", memory: 1100Gi, nvidia.com/gpu: 8}
  provider:
    clusterApi: {namespace: fleet, machineDeployment: gpu}
  scaleDown: {after: 10m, maxUnavailable: 2}
