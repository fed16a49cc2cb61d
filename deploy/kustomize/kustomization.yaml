apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - harbour-1.yaml
  - harbour-2.yaml
# Settings shared by all rounds. `compute` remains mutable after a round has succeeded.
patches:
  - target: {kind: ALRound}
    patch: |
      - op: add
        path: /spec/compute
        value:
          workers: 8
          secrets: [storage]
          tolerations: [{key: spot, operator: Exists}]
