apiVersion: windlass.dev/v1alpha1
kind: PolicyTest
metadata: {name: mutations}
state: [../mutations]
namespace: shop-eu
cases:
- name: a pod gets ndots, and always pulls
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec: {containers: [{name: pinned, image: "app:1"}, {name: latest, image: app}]}
  expect:
    mutated:
      spec:
        dnsConfig: {options: [{name: ndots, value: "2"}]}
        containers: [{name: pinned, imagePullPolicy: Always}, {name: latest, imagePullPolicy: Always}]
- name: a namespace keeps the level that it has chosen, and gets the other
  object:
    apiVersion: v1
    kind: Namespace
    metadata: {name: shop-us, labels: {pod-security.kubernetes.io/enforce: restricted}}
  expect:
    mutated:
      metadata:
        labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}
- name: a Job goes after a day
  object:
    apiVersion: batch/v1
    kind: Job
    metadata: {name: report}
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}
  expect:
    mutatedWorkload: {spec: {ttlSecondsAfterFinished: 86400}}
