# Keeps whole GPUs usable.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: windlass
  plugins:
    multiPoint:
      enabled: [{name: AcceleratorPacking}]
  pluginConfig:
  - name: AcceleratorPacking
    args:
      resources: [{name: nvidia.com/gpu}]
