# A host belongs to the namespace that first has an Ingress for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: look-up-ingresses
  labels: {windlass.dev/aggregate-to-lookups: "true"}
rules:
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
---
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: unique-hosts
spec:
  match:
    namespaces: ["shop-*"]
  rules:
  - name: unique-hosts
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}
      variables:
      - name: taken
        expression: |
          object.spec.?rules.orValue([]).filter(rule, has(rule.host)).map(rule, rule.host).filter(host,
            resource.List('networking.k8s.io/v1', 'ingresses', '').items.exists(other,
              other.metadata.namespace != object.metadata.namespace &&
              other.spec.?rules.orValue([]).exists(rule, rule.?host.orValue('') == host)))
      validations:
      - expression: size(variables.taken) == 0
        messageExpression: "'another namespace has ' + variables.taken.join(', ') + '; choose another host'"
