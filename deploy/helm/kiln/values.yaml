# What the repository's Dockerfile builds. Push it where the cluster can pull it.
image:
  repository: kiln
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Daemons. Changing the number sends some workspaces' calls to a daemon that lacks their arrays.
replicas: 2

# For each daemon, which refuses to start if it can use none. With a count of 0 it serves on the CPU.
gpu:
  resource: nvidia.com/gpu
  count: 1
# `nvidia`, where NVIDIA's runtime is not the nodes' default.
runtimeClassName: ""
# The nodes' `render` group, for cards in /dev/dri.
supplementalGroups: []

resources:
  requests:
    cpu: "1"
    memory: 4Gi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
env: []

# The [tenants] of kilnd's config file. One that lists no hashes in `tokens` gets a token from the
# Secret below. With no tenants there is one, called `default`.
#   vision: {weight: 3, device_memory: 40GiB}
#   ops: {admin: true, tokens: ["sha256:..."]}
tenants: {}
tokens:
  # A Secret with a token under each such tenant's name. If empty, the chart makes one, and keeps it.
  existingSecret: ""

# The rest of that file: flags, `limits` and `defaults`.
settings:
  log_format: json
  cache_size: 1GiB
  # Through the proxy, a ping waits behind all that a slow client has yet to read.
  stall_timeout: 1h
# A restart loses the daemon's workspaces. If false, changes to `tenants`, `settings` and tokens
# wait for a SIGHUP or `kiln admin reload`, revoked tokens included.
restartOnChange: true

tls:
  # From clients to the proxy, and from there to the daemons.
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. If empty, the chart makes one, and keeps it.
  existingSecret: ""
  # A name in that certificate, for the proxy to check. By default the Service's own.
  serverName: ""
  # More names, or IPv4 addresses, for the certificate that the chart makes.
  extraNames: []

# Compiled programs and tuning results. Leave `size` above settings.cache_size.
cache:
  size: 2Gi
  # With a claim for each daemon, they outlive its pod. Kubernetes then refuses any change to these
  # three, as it does turning this on, until you delete the StatefulSet.
  persistent: false
  storageClassName: ""

drain:
  # How long a daemon goes on serving while the proxies stop sending it runs. It must be longer than
  # the cluster's DNS keeps an answer.
  delaySeconds: 35
  # How long its calls then get to finish.
  graceSeconds: 60
# OnDelete leaves it to you when each daemon restarts.
updateStrategy: RollingUpdate
disruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 7450
  annotations: {}

proxy:
  # A single daemon can do without.
  enabled: true
  replicas: 2
  # nginx 1.27.3 or later.
  image:
    repository: nginx
    tag: 1.31.7
    pullPolicy: IfNotPresent
  # What the names of Services end in.
  clusterDomain: cluster.local
  resources:
    requests:
      cpu: 500m
      memory: 256Mi
  nodeSelector: {}
  tolerations: []

metrics:
  # A Secret whose `password` opens /metrics. If empty, the chart makes one, and keeps it.
  existingSecret: ""
  # That password's hash, for tools that cannot read Secrets as they render the chart.
  tokenHash: ""
  # These need the Prometheus Operator, which may select them by `labels`.
  serviceMonitor: false
  rules: false
  interval: 15s
  labels: {}
