# Claude Code and Codex on your own engine. Needs AGENT_KEY.
#   ANTHROPIC_BASE_URL=http://127.0.0.1:8080 ANTHROPIC_AUTH_TOKEN=$AGENT_KEY claude
# For Codex, add a model provider whose base_url is http://127.0.0.1:8080/v1.

backends:
  gpu:
    type: vllm
    url: ${VLLM_URL:-http://127.0.0.1:8000}

models:
  coder: &coder
    tokenizer: Qwen/Qwen3-Coder-30B-A3B-Instruct   # exact counts, so that agents compact in time
    clamp_max_tokens: true                         # agents ask for more output than may fit
    targets:
      - backend: gpu
        model: Qwen/Qwen3-Coder-30B-A3B-Instruct
        body:
          defaults: {temperature: 0.7, top_p: 0.8}

  # Whichever model an agent asks for, it gets this one.
  "claude-*": *coder
  "gpt-*": *coder

default_model: coder

keys:
  agents:
    key: ${AGENT_KEY}
