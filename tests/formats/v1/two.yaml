apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: two
spec:
  archive:
    crs: EPSG:32611
    uri: archive
  budget:
    tiles: 2
  classes:
  - red roof
  - blå
  embedding:
    size: 448
  labels:
  - uri: labels.json
  prelabels:
    confidence: 0.2
  project: project
  saSource:
    grids:
    - points: 32
      window: 8
    keep: 8
