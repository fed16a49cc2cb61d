# Required: the Dockerfile's `operator` target, with its tag. docs/kubernetes.md shows how to build it.
image: ""
imagePullSecrets: []
# Only the replica that holds the Lease reconciles. The others are standbys.
replicas: 1
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []

# The namespaces to watch for ALRounds. An empty list watches all namespaces, with a ClusterRole.
namespaces: []

# Default values for a round's `spec.compute`. All its fields are allowed: see docs/spec.md.
# Set `image` to the Dockerfile's `jobs` target, or every round must set `compute.image`.
# For workload identity on GKE, AKS or EKS, set `serviceAccountName`: see docs/clouds.md.
defaults:
  workers: 1
  gpusPerWorker: 1
  cpusPerWorker: 4
  memoryPerWorker: 16Gi
  # For the stages that need no GPU. They start only for long steps, and 0 disables them.
  cpuWorkers: 20
  cpuWorkerCpus: 4
  cpuWorkerMemory: 16Gi
  headCpus: 4
  headMemory: 16Gi
# The Ray version in the jobs image.
rayVersion: 2.61.0

# Ray executes arbitrary code sent to its ports. This policy allows ingress only from KubeRay and
# from round pods in the same namespace.
networkPolicy:
  enabled: true
  # The namespaces in which KubeRay's operator may run.
  kuberayNamespaces: [kuberay-system, ray-system, default]
  # Additional NetworkPolicy peers, such as Prometheus.
  extraPeers: []

serviceMonitor:
  enabled: false
  labels: {}
# The alerts in files/alerts.yaml, for the Prometheus Operator. See docs/monitoring.md.
prometheusRule:
  enabled: false
  labels: {}
