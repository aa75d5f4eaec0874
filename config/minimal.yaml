# One local engine, served on loopback only. See docs/start.md.

backends:
  local:
    type: ollama
    url: ${OLLAMA_URL:-http://127.0.0.1:11434}

models:
  chat:                    # the name that clients send
    targets:
      - backend: local
        model: llama3.2    # the name that the engine knows
