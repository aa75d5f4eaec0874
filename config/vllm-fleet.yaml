# Two vLLM replicas behind one address, with exact token counts and a fair queue. See docs/vllm-fleet.md.
# Needs CHAT_KEY and BATCH_KEY: secrets of your choice.

backends:
  gpu-1:
    type: vllm
    url: ${VLLM_1_URL:-http://gpu-1:8000}
  gpu-2:
    type: vllm
    url: ${VLLM_2_URL:-http://gpu-2:8000}

models:
  qwen:                                # the name that clients send
    tokenizer: Qwen/Qwen3-8B           # prompts are counted here, before they reach a GPU
    balance: tokens                    # each request goes where its first token comes soonest
    queue: {max_wait: 2m}              # while every replica is saturated, requests wait here
    targets:
      - {backend: gpu-1, model: Qwen/Qwen3-8B}
      - {backend: gpu-2, model: Qwen/Qwen3-8B}

keys:
  chat:
    key: ${CHAT_KEY}
  batch:
    key: ${BATCH_KEY}
    priority: 1                        # it may fill the GPUs, but waits whenever chat needs them
