# A pod that names a GPU model gets only that model, and every pod prefers the cheaper node.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: windlass
  plugins:
    multiPoint:
      enabled: [{name: Expression}]
  pluginConfig:
  - name: Expression
    args:
      filters:
      - name: gpu-model
        message: node(s) had another GPU model
        expression: >-
          pod.metadata.?annotations[?'example.com/gpu-model']
            .optMap(model, node.metadata.labels[?'nvidia.com/gpu.product'].orValue('') == model)
            .orValue(true)
      scores:
      - name: price
        weight: 5
        expression: -double(node.metadata.labels['example.com/price'])
