# Example values: a vLLM fleet with a hosted fallback, limits that all replicas share, and a ledger.
# The Secret token-gateway holds TEAM_KEY, OPS_KEY, ANTHROPIC_API_KEY, STORE_URL and DATABASE_URL.

autoscaling: {enabled: true}
serviceMonitor: {enabled: true}

config:
  server:
    drain: 2m
  backends:
    fleet:
      type: vllm
      url: http://vllm.inference.svc.cluster.local:8000
      discover: dns # A headless Service, so that each pod is a replica.
    anthropic:
      type: anthropic
      api_key: ${ANTHROPIC_API_KEY}
  models:
    chat:
      balance: tokens
      tokenizer: Qwen/Qwen3-32B
      targets:
        - {backend: fleet, model: Qwen/Qwen3-32B}
        - {backend: anthropic, model: claude-sonnet-4-5, priority: 1}
  keys:
    team:
      key: ${TEAM_KEY}
      limits: {requests_per_minute: 600, tokens_per_minute: 2000000}
    ops:
      key: ${OPS_KEY}
      admin: true
  store:
    url: ${STORE_URL}
  database: ${DATABASE_URL} # postgresql://...
