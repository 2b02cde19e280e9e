# Servers always ask for tokens. The chart makes no Secret, and puts no secret in a manifest.

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
# The names of Secrets, for servers and workers.
imagePullSecrets: []

# With no secretName, one server stores in SQLite.
postgresql:
  # A Secret whose `url` is the database's. It may also have a `wakeup-url`, for --wakeup-db.
  # Its entries are also files in /etc/dueline/postgresql, so that `sslrootcert` can name one.
  secretName: ""

# The volume outlives `helm uninstall`. It must be a disk, and not a network file system.
sqlite:
  size: 10Gi
  # Default: the cluster's.
  storageClassName: ""

# Give a secretName, or set plaintext.
tls:
  # A Secret with `tls.crt` and `tls.key`, as cert-manager makes. Renewal needs no restart.
  secretName: ""
  # The entry of that Secret that workers trust. Empty: the public authorities.
  caKey: ca.crt
  # The name that workers expect in the certificate. Default: SERVICE.NAMESPACE.svc.
  serverName: ""
  # For mutual TLS, a Secret whose `ca.crt` signs the callers' certificates.
  clientCaSecretName: ""
  # Tokens travel in clear, which is safe only if a service mesh encrypts them.
  plaintext: false

# What servers and workers listen on. Write "[::]" in a cluster with only IPv6.
listenHost: 0.0.0.0

server:
  # More than 1 needs PostgreSQL.
  replicas: 1
  # More options of `dueline serve`, such as --retention=30d or --http-host=dueline.example.com.
  args: []
  # These are Kubernetes' own fields, of the container and of the pod.
  env: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Each entry is a Deployment. It may also have the server's fields from `env` on, and `envFrom`,
# `serviceAccountName`, `podSecurityContext` and `securityContext`.
workers: {}
#  mail:
#    # Default: the server's image, which is enough for `dueline work --post`.
#    image: shop:1.4
#    command: [python, -m, dueline, shop.tasks, --capacity=8]
#    # Required: a Secret whose `token` is a worker's token.
#    tokenSecretName: mail-token
#    # For mutual TLS, a Secret with `tls.crt` and `tls.key`.
#    clientCertSecretName: ""
#    # Leave it out for 1, or to let an autoscaler decide.
#    replicas: 2
#    # How long runs get to finish when a pod stops.
#    graceSeconds: 20
#    # Turn it off for a program that does not answer at DUELINE_HEALTH_ADDRESS.
#    probes: true
