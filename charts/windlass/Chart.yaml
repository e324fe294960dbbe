apiVersion: v2
name: windlass
description: Admission, scheduling, rollouts and scaling for Kubernetes, as three small deployables
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [admission, policy, sidecar, scheduler, rollout, autoscaler]
annotations:
  artifacthub.io/license: Apache-2.0
