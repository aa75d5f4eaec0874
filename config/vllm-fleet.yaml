# A shared vLLM fleet: exact token counts, a key per team, and limits and scheduling that all workers share in Valkey.
# Needs VLLM_KEY, SEARCH_KEY, BATCH_KEY and OPS_KEY.

server:
  host: 0.0.0.0
  workers: 4
  max_body: 32MiB
  drain: 2m                # let long answers finish during a rollout
  admin_port: 9090         # /metrics, without a key: keep this port inside the cluster
  admin_host: 0.0.0.0

x-vllm: &vllm              # keys that start with x- are a place for anchors
  type: vllm
  api_key: ${VLLM_KEY}
  discover: dns            # every pod of a headless service is a replica
  timeouts: {connect: 2s, first_byte: 5m}

backends:
  short:
    <<: *vllm
    url: http://qwen-short.inference.svc:8000
  long:
    <<: *vllm
    url: http://qwen-long.inference.svc:8000

models:
  qwen:
    tokenizer: Qwen/Qwen3-8B           # prompts are counted here, before they reach a GPU
    price: {input: 0.05, output: 0.4}  # USD per million tokens
    balance: tokens                    # each request goes where its first token comes soonest
    queue: {max_wait: 2m}              # while every replica is saturated, requests wait here
    clamp_max_tokens: true
    targets:                           # a prompt goes only where it fits
      - {backend: short, model: Qwen/Qwen3-8B, context_window: 32768, weight: 3}
      - {backend: long, model: Qwen/Qwen3-8B, context_window: 131072}

keys:
  search:
    key: ${SEARCH_KEY}
    limits: {requests_per_minute: 600, tokens_per_minute: 200000, concurrent: 50}
  batch:
    key: ${BATCH_KEY}
    priority: 1                        # it fills the GPUs, but waits whenever another key needs them
    budget: {usd: 20, per: day}
  ops:
    key: ${OPS_KEY}
    admin: true

store:
  url: ${VALKEY_URL:-redis://valkey:6379/0}
  on_failure: allow
