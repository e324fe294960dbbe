apiVersion: windlass.dev/v1alpha1
kind: PolicyTest
metadata: {name: non-root}
state: [../setup]
namespace: windlass-demo
cases:
- name: a plain pod gets a user
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: plain}
    spec: {containers: [{name: app, image: "app:1"}]}
  expect:
    allowed: true
    mutated: {spec: {securityContext: {runAsUser: 1234}}}
- name: root by accident is denied
  file: ../workloads/pod-with-conflict.yaml
  expect: {allowed: false, violations: [non-root/require/nonRoot]}
