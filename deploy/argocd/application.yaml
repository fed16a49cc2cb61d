apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: harbour
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/rounds.git # your copy of deploy/kustomize
    targetRevision: main
    path: harbour
  destination:
    server: https://kubernetes.default.svc
    namespace: harbour
  syncPolicy:
    automated: {prune: true, selfHeal: true}
