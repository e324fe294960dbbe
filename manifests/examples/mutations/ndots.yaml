# With ndots at 5, each lookup of an outside name first tries every search domain in vain.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: ndots
spec:
  match:
    namespaces: ["shop-*"]
  mutations:
  - name: ndots
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      matchConditions:
      - name: not-set-by-the-author
        expression: "!object.spec.?dnsConfig.?options.orValue([]).exists(o, o.name == 'ndots')"
      reinvocationPolicy: Never
      mutations:
      # `options` is an atomic list, so it takes a JSONPatch.
      - patchType: JSONPatch
        jsonPatch:
          expression: |
            (has(object.spec.dnsConfig) ? [] : [JSONPatch{op: 'add', path: '/spec/dnsConfig', value: {}}]) + [
              JSONPatch{
                op: 'add',
                path: '/spec/dnsConfig/options',
                value: object.spec.?dnsConfig.?options.orValue([]) + [{'name': 'ndots', 'value': '2'}]
              }
            ]
