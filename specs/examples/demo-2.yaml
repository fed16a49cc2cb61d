# The first batch is labelled. A detector trains on it, FDSU finds the most uncertain tiles,
# OCDS selects among those tiles, and DSBS pre-labels them.
apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: demo-2
spec:
  project: ../../demo/project
  archive:
    uri: ../../demo/imagery
    tileSize: 900
    overlap: 100
  budget:
    tiles: 4
    total: 8
  classes: [tree]
  after: demo-1
  labels:
    - uri: ../../demo/labels
      finished: true # COCO cannot mark an empty tile as reviewed
  selection:
    strategy: fdsu-ocds
    expansion: 2
  prelabels:
    switchBoxes: always
