image:
  # Build deploy/Dockerfile, and push it to a registry that the cluster can pull from.
  repository: token-gateway
  tag: "" # The chart's appVersion by default.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# gateway.yaml, as in docs/settings.md. Running pods reload it; the few settings that cannot be
# reloaded roll them. Write each secret as ${NAME}.
#   - Without `backends` and `models`, the built-in model is served.
#   - Without `keys`, `database`, `oidc` or server.allow_anonymous, there is one admin key: ${GATEWAY_KEY}.
#   - `database` is a PostgreSQL server of yours. With several replicas it also needs a `store`.
config:
  server:
    host: 0.0.0.0
    port: 8080
    admin_host: 0.0.0.0
    admin_port: 9090
    drain: 30s # Also sets the pods' grace period.

# Further files beside gateway.yaml, such as chat templates, as name: content.
files: {}

# Secrets that exist already. The chart creates none.
secrets:
  env: [token-gateway] # Each entry of these becomes an environment variable.
  files: [] # Each is mounted at /etc/gateway-secrets/NAME/, for api_key_file or a CA bundle.

# Further variables, as a container's `env`: OTEL_EXPORTER_OTLP_ENDPOINT, HTTPS_PROXY, ...
env: []

replicas: 2 # Ignored with autoscaling.

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 60 # Percent of resources.requests.cpu.

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# A worker uses one core at most. Request as many as there are workers.
resources:
  requests: {cpu: 1, memory: 512Mi}
  limits: {memory: 2Gi}

# How long a pod may take to become ready, which includes downloading tokenizers or the built-in model.
startupSeconds: 600
# How long a pod that is being stopped serves on, while load balancers take it out.
preStopSeconds: 10

# The volume for tokenizers and the built-in model.
cache:
  sizeLimit: 2Gi

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

serviceAccount:
  annotations: {} # For a cloud's workload identity, which bedrock, vertex and azure can use.

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
