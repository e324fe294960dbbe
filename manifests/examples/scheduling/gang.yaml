# Four workers that start together or not at all, in one zone if they can.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  annotations:
    windlass.dev/preferred-topology: topology.kubernetes.io/zone
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      schedulerName: windlass
      restartPolicy: Never
      containers:
      - name: worker
        image: busybox:1.37
        command: [echo, trained]
        resources:
          requests: {cpu: 100m}
