apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: three
spec:
  archive:
    crs: EPSG:32611
    uri: s3://alround-stored-formats/archive
  budget:
    tiles: 4
  classes:
  - red roof
  - blå
  embedding:
    size: 448
  labels:
  - uri: s3://alround-stored-formats/labels.json
  prelabels:
    confidence: 0.2
  project: s3://alround-stored-formats/project
  saSource:
    grids:
    - points: 32
      window: 8
    keep: 8
