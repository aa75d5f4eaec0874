# Your own engine first, then Anthropic, then OpenAI, under one model name. See docs/cloud-fallback.md.
# Needs ANTHROPIC_API_KEY and OPENAI_API_KEY.

backends:
  gpu:
    type: vllm
    url: ${VLLM_URL:-http://127.0.0.1:8000}
    timeouts: {connect: 2s, first_byte: 2m}   # move on, rather than wait out an outage
  anthropic:
    type: anthropic
    api_key: ${ANTHROPIC_API_KEY}
  openai:
    type: openai
    api_key: ${OPENAI_API_KEY}

models:
  assistant:
    targets:                                  # lower priorities go first
      - {backend: gpu, model: Qwen/Qwen3-8B}
      - {backend: anthropic, model: claude-sonnet-4-5, priority: 1}
      - {backend: openai, model: gpt-5, priority: 2}
