apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: one
spec:
  archive:
    crs: EPSG:32611
    uri: s3://alround-stored-formats/archive
  budget:
    tiles: 8
  classes:
  - red roof
  - blå
  embedding:
    size: 448
  prelabels:
    confidence: 0.2
  project: s3://alround-stored-formats/project
  saSource:
    grids:
    - points: 32
      window: 8
    keep: 8
