# Pods that ask for it get a sidecar that ships /var/log/app/app.log.
apiVersion: windlass.dev/v1alpha1
kind: SidecarTemplate
metadata:
  name: logging
spec:
  match:
    namespaces: [windlass-demo]
  params:
  - {name: prefix, default: shipped, pattern: "[a-z-]+"}
  containers:
  - name: log-shipper
    image: busybox:1.37
    command: [sh, -c, 'touch /var/log/app/app.log; tail -n +1 -F /var/log/app/app.log | while read -r line; do echo "$PREFIX: $line"; done']
    env:
    - {name: PREFIX, value: $(params.prefix)}
    volumeMounts:
    - {name: app-logs, mountPath: /var/log/app}
  volumes:
  - {name: app-logs, emptyDir: {}}
  app:
    volumeMounts:
    - {name: app-logs, mountPath: /var/log/app}
