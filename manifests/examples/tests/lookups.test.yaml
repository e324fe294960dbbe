apiVersion: windlass.dev/v1alpha1
kind: PolicyTest
metadata: {name: lookups}
state: [../lookups, looked-up.yaml]
namespace: shop-eu
cases:
- name: a Deployment with a budget is admitted
  object:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "app:1"}]}}
  expect: {allowed: true}
- name: one without a budget is denied
  object:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: api}
    spec:
      replicas: 2
      selector: {matchLabels: {app: api}}
      template: {metadata: {labels: {app: api}}, spec: {containers: [{name: app, image: "app:1"}]}}
  expect: {allowed: false, violations: [disruption-budget/rules/has-budget]}
- name: the host of another namespace is taken
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: shop}
    spec: {rules: [{host: shop.example.com}]}
  expect: {allowed: false, message: another namespace has shop.example.com}
