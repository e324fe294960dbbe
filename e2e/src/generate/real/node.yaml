apiVersion: v1
kind: Node
metadata:
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: standard-32
    topology.kubernetes.io/region: north-1
  annotations:
    node.alpha.kubernetes.io/ttl: "0"
    volumes.kubernetes.io/controller-managed-attach-detach: "true"
status:
  capacity: {cpu: "32", memory: 128Gi, ephemeral-storage: 200Gi, hugepages-2Mi: "0", pods: "110"}
  allocatable: {cpu: "32", memory: 124Gi, ephemeral-storage: 180Gi, hugepages-2Mi: "0", pods: "110"}
  conditions:
  - {type: MemoryPressure, status: "False", reason: KubeletHasSufficientMemory, lastHeartbeatTime: "2026-01-01T00:00:00Z"}
  - {type: DiskPressure, status: "False", reason: KubeletHasNoDiskPressure, lastHeartbeatTime: "2026-01-01T00:00:00Z"}
  - {type: PIDPressure, status: "False", reason: KubeletHasSufficientPID, lastHeartbeatTime: "2026-01-01T00:00:00Z"}
  - {type: Ready, status: "True", reason: KubeletReady, lastHeartbeatTime: "2026-01-01T00:00:00Z"}
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  nodeInfo:
    architecture: amd64
    containerRuntimeVersion: containerd://2.1.4
    kernelVersion: 6.12.40
    kubeletVersion: v1.34.3
    operatingSystem: linux
    osImage: Example Linux 12
