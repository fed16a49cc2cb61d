apiVersion: alround.io/v1alpha1
kind: ALRound
metadata:
  name: harbour-2
spec:
  project: s3://labels/harbour
  archive:
    uri: s3://imagery/harbour/
  budget: {tiles: 100, total: 1000}
  classes: [ship, crane]
  after: harbour-1
  labels:
    - uri: s3://labels/harbour-export/
