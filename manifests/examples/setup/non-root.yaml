# Pods run as UID 1234 unless they say otherwise, and never as root by accident.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: non-root
spec:
  match:
    namespaces: [windlass-demo]
  defaults:
    podSecurityContext: {runAsNonRoot: true, runAsUser: 1234}
  require:
    nonRoot: {allowOptOut: true}
