# Copies the Secret registry-credentials from Windlass's namespace, and gives it to new pods. It needs
# the chart's values controller.controllers.namespaceTemplate=true and
# controller.copyableSecrets={registry-credentials}.
apiVersion: windlass.dev/v1alpha1
kind: NamespaceTemplate
metadata:
  name: pull-secret
spec:
  match:
    namespaces: ["shop-*"]
  copies:
  - {kind: Secret, name: registry-credentials}
---
apiVersion: windlass.dev/v1alpha1
kind: AdmissionPolicy
metadata:
  name: pull-secret
spec:
  match:
    namespaces: ["shop-*"]
  defaults:
    imagePullSecrets: [{name: registry-credentials}]
