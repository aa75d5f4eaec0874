# Claude Code and Codex on your own engine. See docs/coding-agents.md.
# Needs AGENT_KEY: a secret of your choice.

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
