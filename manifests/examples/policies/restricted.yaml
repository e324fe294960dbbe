# Turns a plain pod into one that meets the restricted Pod Security level, and denies what cannot.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: restricted
spec:
  match:
    namespaceSelector:
      matchLabels: {example.com/security: restricted}
  defaults:
    podSecurityContext:
      runAsNonRoot: true
      runAsUser: 1234
      seccompProfile: {type: RuntimeDefault}
    containerSecurityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  require:
    podSecurity: {level: restricted, version: latest}
---
# One control is waived, for one image, in one namespace, for a time.
apiVersion: windlass.dev/v1alpha1
kind: AdmissionException
metadata:
  name: ingress-host-ports
spec:
  policy: restricted
  rules: [require/podSecurity/hostPorts]
  match:
    namespaces: [ingress]
  images: [registry.example.com/ingress]
  reason: The ingress proxy listens on ports 80 and 443 of its nodes.
  expires: "2030-01-01T00:00:00Z"
