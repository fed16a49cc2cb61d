# Adds a health check for ALRounds and ALCampaigns to Argo CD:
#   kubectl patch configmap argocd-cm -n argocd --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.alround.io_ALRound: &health |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the alround operator"}
    end
    local health = {
      Succeeded = "Healthy", Scheduled = "Healthy", Suspended = "Suspended",
      Failed = "Degraded", Blocked = "Degraded",
    }
    return {status = health[status.state] or "Progressing", message = status.message}
  resource.customizations.health.alround.io_ALCampaign: *health
