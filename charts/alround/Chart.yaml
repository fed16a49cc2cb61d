apiVersion: v2
name: alround
description: Runs ALRounds, rounds of active learning for aerial imagery, as KubeRay RayJobs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # the CRD's rules use CEL's optional types
