# On the first of each month, the project's latest detector runs on the imagery that is new to it.
apiVersion: alround.io/v1alpha1
kind: ALCampaign
metadata:
  name: harbour-monthly
spec:
  schedule: "0 3 1 * *"
  timeZone: Europe/London
  template:
    spec:
      project: s3://labels/harbour
      archive:
        uri: s3://imagery/harbour/
      budget: {tiles: 0}
      classes: [ship, crane]
      compute:
        workers: 8
        secrets: [storage]
