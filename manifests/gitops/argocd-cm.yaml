# Merge this into Argo CD's argocd-cm.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.windlass.dev_Rollout: |
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      local held = {}
      for _, condition in ipairs(obj.status.conditions or {}) do held[condition.type] = condition end
      local ready = held.Ready
      if ready ~= nil then
        local status = "Progressing"
        if ready.status == "True" then status = "Healthy" end
        if ready.reason == "Paused" or ready.reason == "AwaitingPromotion" or ready.reason == "WaitingForReplicas" then status = "Suspended" end
        if held.Stalled ~= nil or ready.reason == "CannotAdopt" then status = "Degraded" end
        return {status = status, message = ready.message}
      end
    end
    return {status = "Progressing", message = "waiting for the controller"}
  # The selectors that a Rollout writes.
  resource.customizations.ignoreDifferences._Service: |
    managedFieldsManagers: [windlass]
  # The weights of the routes that you annotate, in Git, with windlass.dev/weighted: "true".
  resource.customizations.ignoreDifferences.gateway.networking.k8s.io_HTTPRoute: |
    jqPathExpressions:
    - select(.metadata.annotations["windlass.dev/weighted"] == "true") | .spec.rules[]?.backendRefs[]?.weight
  resource.customizations.ignoreDifferences.gateway.networking.k8s.io_GRPCRoute: |
    jqPathExpressions:
    - select(.metadata.annotations["windlass.dev/weighted"] == "true") | .spec.rules[]?.backendRefs[]?.weight
