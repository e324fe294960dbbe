apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: p}
spec:
  rules:
  - name: a
    match: {resources: {kinds: [Pod]}}
    mutate:
      patchStrategicMerge:
        metadata: {labels: {+(a): '{{ request.namespace }}'}}
        spec: {containers: [{(image): a*, workingDir: /}]}
  - name: b
    match: {resources: {kinds: [Pod]}}
    mutate:
      foreach:
      - list: request.object.spec.containers
        patchesJson6902: '[{op: add, path: "/spec/containers/{{elementIndex}}/args/-", value: b}]'
