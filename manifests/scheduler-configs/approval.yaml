# Pods in namespaces with this label are bound only after `kubectl windlass approve`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: windlass
  plugins:
    multiPoint:
      enabled: [{name: Approval}]
  pluginConfig:
  - name: Approval
    args:
      match:
        namespaceSelector:
          matchLabels: {example.com/approval: required}
      timeout: 30m
