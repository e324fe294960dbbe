schedulerName: bench
securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
containers:
- name: app
  args: [--config=/etc/shop/config.yaml, --listen=:8080, --metrics=:9090]
  ports:
  - {name: http, containerPort: 8080}
  - {name: metrics, containerPort: 9090}
  env:
  - {name: LOG_LEVEL, value: info}
  - {name: REGION, value: north-1}
  - {name: DATABASE_HOST, value: postgres.shop.svc.cluster.local}
  - {name: CACHE_URL, value: "redis://cache.shop.svc.cluster.local:6379/0"}
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.observability.svc.cluster.local:4317"}
  - {name: OTEL_RESOURCE_ATTRIBUTES, value: "deployment.environment=production,service.namespace=shop"}
  - {name: FEATURES, value: "new-checkout,recommendations,gift-cards,saved-baskets"}
  - {name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
  - {name: PAYMENT_TOKEN, valueFrom: {secretKeyRef: {name: payments, key: token}}}
  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 5}
  livenessProbe: {httpGet: {path: /live, port: http}, periodSeconds: 20}
  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
  volumeMounts:
  - {name: config, mountPath: /etc/shop, readOnly: true}
  - {name: certificates, mountPath: /etc/tls, readOnly: true}
  - {name: scratch, mountPath: /tmp}
volumes:
- {name: config, configMap: {name: shop-config}}
- {name: certificates, secret: {secretName: shop-tls}}
- {name: scratch, emptyDir: {}}
