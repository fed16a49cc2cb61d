# Batches of 100 tiles, each after the last one's labels have returned, until a stop condition.
apiVersion: alround.io/v1alpha1
kind: ALCampaign
metadata:
  name: harbour
spec:
  stop:
    rounds: 12
    targetAP: 80
    plateau: {minGain: 1, rounds: 2}
  template:
    spec:
      project: s3://labels/harbour
      archive:
        uri: s3://imagery/harbour/
      budget: {tiles: 100, total: 1000}
      classes: [ship, crane]
      labels:
        - uri: s3://labels/harbour-export/
      compute:
        workers: 8
        secrets: [storage]
