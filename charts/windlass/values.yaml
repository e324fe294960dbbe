image:
  # One image holds the three programs. Build it with hack/image, and push it to your registry.
  repository: windlass
  # Empty means the chart's appVersion. A digest, if given, is used in its place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # They stay when the chart is uninstalled: deleting the Rollout definition deletes its pods.
  install: true

# Admission, audits, sidecar restarts and NamespaceTemplates leave these namespaces alone, and the
# release's own. Add your CNI's, so that the cluster can start while the webhook cannot. An entry that
# ends with * is a prefix. On OpenShift, openshift and openshift-* are added.
exemptNamespaces: [kube-system, kube-public, kube-node-lease]

# An existing PriorityClass for our pods. Empty makes one, just below the system's.
priorityClassName: ""

# Of our pods. It names no user, so that OpenShift can choose one; elsewhere the image's is used.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# The Prometheus servers that Rollouts' checks and Autoscalers may query, by name. For example:
#   default:
#     url: https://prometheus.monitoring:9090
#     caFile: /etc/windlass/prometheus/ca.crt     # see controller.secrets
#     tokenFile: /etc/windlass/prometheus/token
#     headers: {X-Scope-OrgID: shop}
#     namespaces: ["shop-*"]                      # required; ["*"] means all
metricSources: {}

# How the webhook and the audit reach the registries of signed images, by host. A public registry needs
# no entry. For example:
#   registry.example.com:
#     dockerConfigFile: /etc/windlass/pull-secret/.dockerconfigjson    # see registrySecrets
#     caFile: /etc/windlass/registry-ca/ca.crt
#     plainHttp: false
registries: {}
# Secrets of the release's namespace, which both then find under /etc/windlass/<name>. A name may have no
# dot, and may not be config, registries, tls, ca or client-ca.
registrySecrets: []
# A Sigstore trusted root as JSON, for keyless signatures. Empty means that of the public instance.
trustedRoot: ""

monitoring:
  # A ServiceMonitor for each deployable. It needs the Prometheus Operator.
  serviceMonitors:
    enabled: false
    # What your Prometheus selects them by.
    labels: {}
    interval: 30s
  # A PrometheusRule with the alerts in monitoring/alerts.yaml.
  alerts:
    enabled: false
    # What your Prometheus selects it by.
    labels: {}
  # A ConfigMap with monitoring/dashboard.json.
  dashboard:
    enabled: false
    # What Grafana's sidecar selects it by.
    labels: {grafana_dashboard: "1"}

# Lets nothing into our pods but reviews and scrapes.
networkPolicies:
  enabled: false
  # The NetworkPolicy peers that may send reviews: the API server's addresses. Empty means anyone.
  webhookFrom: []
  # The peers that may read metrics. Empty means any pod.
  metricsFrom: []
  # Egress rules. Empty leaves egress open; else allow DNS, the API server and your own endpoints.
  egress: []

# text or json
logFormat: text
# error, warn, info or debug
logLevel: info

webhook:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 32Mi}
    limits: {cpu: "2", memory: 256Mi}
  # Needed where the API server cannot reach pod IPs. The pods then do not meet the restricted level.
  hostNetwork: false
  port: 8443
  metricsPort: 8080
  # For Enforce policies and sidecars. Warn and Audit policies always fail open.
  failurePolicy: Fail
  timeoutSeconds: 10
  # Users, beside Kubernetes' own controllers, that `existingWorkloads: Warn` trusts.
  trustedControllers: []
  # For the two webhook configurations.
  registrationAnnotations: {}
  # Without certManager or existingSecret, the replicas keep and rotate a CA of their own.
  tls:
    certManager:
      enabled: false
      # Empty makes a CA for the purpose.
      issuerRef: {}
    # A kubernetes.io/tls Secret for <fullname>-webhook.<namespace>.svc, and the PEM of its CA.
    existingSecret: ""
    caBundle: ""
    clientAuth:
      # A ConfigMap with the key ca.crt. If set, callers need a certificate that this CA signed.
      caConfigMap: ""
      # The common names that such a certificate may have. Empty means any.
      names: []
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

scheduler:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {cpu: "2", memory: 1Gi}
  metricsPort: 8080
  # A KubeSchedulerConfiguration; apiVersion and kind may be left out.
  config:
    clientConnection: {qps: 200, burst: 400}
    profiles:
    - schedulerName: windlass
  # Secrets to mount at /etc/windlass/<name>, for an approval endpoint's caFile and tokenFile.
  secrets: []
  # Allows the profile name default-scheduler, and kube-scheduler's Lease.
  replaceDefaultScheduler: false
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

controller:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {cpu: "1", memory: 512Mi}
  metricsPort: 8080
  # Rights are granted only for those that are on.
  controllers:
    rollout: true
    autoscaler: true
    nodePool: false
    audit: true
    sidecarTemplate: true
    namespaceTemplate: false
  # The Secrets, in the release's namespace, that a NodePool may name for its HTTP provider.
  providerSecrets: []
  # The ClusterRoles that a NamespaceTemplate's RoleBindings may grant.
  bindableRoles: []
  # The most that a NamespaceTemplate's Roles may grant, as rules with apiGroups, resources and verbs.
  grantableRules: []
  # The Secrets, in the release's namespace, that a NamespaceTemplate may copy.
  copyableSecrets: []
  # The ConfigMaps, in the release's namespace, that a NamespaceTemplate may copy.
  copyableConfigMaps: []
  # Secrets to mount at /etc/windlass/<name>, for a metric source's caFile and tokenFile.
  secrets: []
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
