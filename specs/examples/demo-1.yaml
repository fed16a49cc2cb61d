# A cold start. With no labels, OCDS selects the tiles that best cover the archive's objects.
apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: demo-1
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
