# A routed canary that awaits promotion at 50%, as the controller of 0.1.0 stored it. Never regenerate it.
apiVersion: windlass.dev/v1alpha1
kind: Rollout
metadata:
  name: shop
spec:
  checks:
  - failures: 1
    job:
      spec:
        template:
          spec:
            containers:
            - command:
              - "true"
              image: busybox:1.37
              name: test
    name: smoke
    successes: 1
  progressDeadlineSeconds: 600
  replicas: 4
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: shop
  strategy:
    canary:
      steps:
      - weight:
          percent: 25
      - check:
          name: smoke
      - weight:
          percent: 50
      - approval: {}
      traffic:
        canaryService: shop-canary
        routes:
        - kind: HTTPRoute
          name: shop
        scaleDownDelay: 1s
        stableService: shop
    type: Canary
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
      - command:
        - sleep
        - "3600"
        image: busybox:1.37
        name: app
      terminationGracePeriodSeconds: 0
status:
  availableReplicas: 6
  collisionCount: 0
  conditions:
  - lastTransitionTime: "2026-12-30T03:54:50Z"
    message: 'step 4 of 4: wait for promotion'
    observedGeneration: 2
    reason: AwaitingPromotion
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-30T03:54:50Z"
    message: ""
    observedGeneration: 2
    reason: MinimumReplicasAvailable
    status: "True"
    type: Available
  - lastTransitionTime: "2026-12-30T03:54:50Z"
    message: 'step 4 of 4: wait for promotion'
    observedGeneration: 2
    reason: AwaitingPromotion
    status: "True"
    type: Progressing
  - lastTransitionTime: "2026-12-30T03:54:50Z"
    message: 'step 4 of 4: wait for promotion'
    observedGeneration: 2
    reason: AwaitingPromotion
    status: "True"
    type: Reconciling
  observedGeneration: 2
  previousReplicaSet: ""
  readyReplicas: 6
  replicas: 6
  revision: 2
  routed:
  - replicaSet: shop-ktb6npcvbq
  - replicaSet: shop-v2znw22nx8
  selector: app=shop
  stableReplicaSet: shop-ktb6npcvbq
  unavailableReplicas: 0
  update:
    checks:
    - failures: 0
      lastSampleTime: "2026-12-30T03:54:53.041091427Z"
      message: the Job shop-check-mhf7pf8c6c has completed
      name: smoke
      step: 1
      successes: 1
      unknown: false
    replicaSet: shop-v2znw22nx8
    step: 3
    stepSince: "2026-12-30T03:54:53.155654315Z"
  updatedReplicas: 2
  weight: 50
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  selector:
    app: shop
    pod-template-hash: ktb6npcvbq
---
apiVersion: v1
kind: Service
metadata:
  name: shop-canary
spec:
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  selector:
    app: shop
    pod-template-hash: v2znw22nx8
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
spec:
  parentRefs:
  - group: gateway.networking.k8s.io
    kind: Gateway
    name: public
  rules:
  - backendRefs:
    - group: ""
      kind: Service
      name: shop
      port: 80
      weight: 50
    - group: ""
      kind: Service
      name: shop-canary
      port: 80
      weight: 50
    matches:
    - path:
        type: PathPrefix
        value: /
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "4"
    deployment.kubernetes.io/max-replicas: "5"
    deployment.kubernetes.io/revision: "1"
    windlass.dev/template-hash: cncbbmfzbj
  labels:
    app: shop
    pod-template-hash: ktb6npcvbq
  name: shop-ktb6npcvbq
  ownerReferences:
  - apiVersion: windlass.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Rollout
    name: shop
    uid: 6ad045b0-23f7-4ede-b0de-4eb6c66fa06b
spec:
  replicas: 4
  selector:
    matchLabels:
      app: shop
      pod-template-hash: ktb6npcvbq
  template:
    metadata:
      labels:
        app: shop
        pod-template-hash: ktb6npcvbq
    spec:
      containers:
      - command:
        - sleep
        - "3600"
        image: busybox:1.36
        imagePullPolicy: IfNotPresent
        name: app
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 0
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/desired-replicas: "4"
    deployment.kubernetes.io/max-replicas: "5"
    deployment.kubernetes.io/revision: "2"
    windlass.dev/template-hash: nddbldtjnt
  labels:
    app: shop
    pod-template-hash: v2znw22nx8
  name: shop-v2znw22nx8
  ownerReferences:
  - apiVersion: windlass.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Rollout
    name: shop
    uid: 6ad045b0-23f7-4ede-b0de-4eb6c66fa06b
spec:
  replicas: 2
  selector:
    matchLabels:
      app: shop
      pod-template-hash: v2znw22nx8
  template:
    metadata:
      labels:
        app: shop
        pod-template-hash: v2znw22nx8
    spec:
      containers:
      - command:
        - sleep
        - "3600"
        image: busybox:1.37
        imagePullPolicy: IfNotPresent
        name: app
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 0
