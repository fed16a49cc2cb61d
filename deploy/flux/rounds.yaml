apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: rounds
  namespace: flux-system
spec:
  url: https://git.example.com/team/rounds.git # your copy of deploy/kustomize
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: harbour
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: rounds}
  path: ./harbour
  targetNamespace: harbour
  interval: 10m
  prune: true
  # Flux can interpret the conditions of ALRounds and ALCampaigns natively. However, a round may
  # wait days for its labels, which exceeds any practical `timeout`.
  wait: false
