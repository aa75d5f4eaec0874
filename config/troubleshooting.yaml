# A gateway to practise on: one model that works, and one whose engine is down. See docs/troubleshooting.md.
# Needs OPS_KEY: a secret of your choice.

backends:
  builtin: {type: embedded}
  gpu: {type: vllm, url: "http://127.0.0.1:8001"}   # nothing should listen here

models:
  smollm2:
    balance: tokens                    # so that cache misses are explained
    targets: [builtin]
  broken:
    attempts: 2
    targets: [gpu]

database: troubleshooting.db           # keeps a row for each request, with every attempt

keys:
  ops:
    key: ${OPS_KEY}
    admin: true                        # may read /admin and /metrics
