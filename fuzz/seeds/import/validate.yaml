apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: p}
spec:
  rules:
  - name: a
    match: {any: [{resources: {kinds: [Pod], namespaces: [a*]}}]}
    validate:
      anyPattern:
      - spec: {containers: [{(name): a*, =(image): '!b | c?', X(args): 'null'}]}
      - spec: {^(volumes): [{emptyDir: {sizeLimit: 1Mi-2Gi}}]}
  - name: b
    match: {resources: {kinds: [Service]}}
    context: [{name: c, configMap: {name: c, namespace: d}}]
    validate:
      message: '{{ request.name }}'
      foreach:
      - list: request.object.spec.ports[?port > `1`]
        deny:
          conditions:
            any:
            - {key: "{{ split(element.name || '', '-') | [0] }}", operator: AnyIn, value: '{{ c.data.a }}'}
