# Runs `restante attach`. docs/kubernetes.md has examples.

image:
  # Build it from the Dockerfile, and push it to your registry.
  repository: restante
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each is a key of a Secret that you have made, and reaches the desk as a file. One with no name is left out.
secrets:
  # amqps://user:password@host/vhost. It is required.
  amqpUrl: { name: restante, key: amqp-url }
  # If the management API is not on the usual port of the same host, or has an account of its own.
  managementUrl: { name: "", key: management-url }
  # postgres://user:password@host/database. Without it the ledger is SQLite, on a volume.
  ledgerUrl: { name: "", key: ledger-url }
  # For [oidc].
  oidcClientSecret: { name: "", key: oidc-client-secret }
# The names of further Secrets, such as certificates and receivers' tokens. Each key is the file /run/restante/NAME/KEY.
extraSecrets: []

# The text of restante.toml, with any section. It goes into a ConfigMap, so keep secrets out of it.
config: ""
# Where people reach the pages. A path in it is served.
publicUrl: ""
# More flags for `attach`, such as --look-only, and more variables.
extraArgs: []
extraEnv: []

# More than one needs PostgreSQL.
replicas: 1
# Replaces one pod at a time, which needs PostgreSQL. Turn it off for a release that changes the ledger's format.
rollingUpdate: false

# SQLite's volume. `helm uninstall` leaves it.
persistence:
  # Room for ledger.max_size, and for the copy that a backup makes.
  size: 25Gi
  # By default the cluster's. SQLite needs a block device, and not NFS.
  storageClass: ""
  existingClaim: ""

service:
  type: ClusterIP
  port: 15672

# Its host and its path are those of publicUrl.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secret with the host's certificate.
  tlsSecret: ""

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

resources:
  requests: { cpu: 100m, memory: 256Mi }
# On OpenShift, set the three ids to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Or each start would open the ledger's files to the group.
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
