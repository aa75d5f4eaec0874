# The gateway of ../compose.yaml. Saved changes are served within a second or two.
# A variable that is used here must also be listed under the service's `environment`.

server:
  admin_host: 0.0.0.0 # Prometheus scrapes this port, which is not published.
  admin_port: 9090
  drain: 30s

backends:
  built-in: {type: embedded}

models:
  smollm2:
    price: {input: 0.10, output: 0.40} # Made up, so that the budget and the cost panels have figures.
    targets: [built-in]

keys:
  first:
    key: ${GATEWAY_KEY}
    admin: true
    limits: {requests_per_minute: 600, tokens_per_minute: 1000000}
    budget: {usd: 10, per: day}

database: ${DATABASE_URL:-postgresql://gateway@postgres/gateway}

store:
  url: ${STORE_URL:-redis://valkey:6379/0}
