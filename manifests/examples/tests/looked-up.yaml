# What the lookups in lookups.test.yaml find.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop-eu}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop, namespace: shop-us}
spec: {rules: [{host: shop.example.com}]}
