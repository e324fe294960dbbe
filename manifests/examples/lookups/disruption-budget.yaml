# A workload with several replicas needs a PodDisruptionBudget. Apply the budget first, as Helm does.
# `kubectl scale` and autoscalers are not held up; the audit reports what they scale.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: look-up-budgets
  labels: {windlass.dev/aggregate-to-lookups: "true"}
rules:
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
---
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: disruption-budget
spec:
  match:
    namespaces: ["shop-*"]
  rules:
  - name: has-budget
    spec:
      matchConstraints:
        resourceRules:
        - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets]}
      matchConditions:
      - name: has-replicas
        expression: object.spec.replicas > 1
      variables:
      - name: labels
        expression: object.spec.template.metadata.labels
      - name: selectors
        expression: |
          resource.List('policy/v1', 'poddisruptionbudgets', object.metadata.namespace).items
            .filter(budget, has(budget.spec.selector)).map(budget, budget.spec.selector)
      validations:
      - message: no PodDisruptionBudget selects its pods; create one first
        expression: |
          variables.selectors.exists(selector,
            selector.?matchLabels.orValue({}).all(key, value, variables.labels[?key] == optional.of(value)) &&
            selector.?matchExpressions.orValue([]).all(term,
              (term.key in variables.labels && (!has(term.values) || variables.labels[term.key] in term.values))
                == (term.operator in ['In', 'Exists'])))
