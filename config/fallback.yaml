# One model name over several providers. Clients may speak OpenAI's API or Anthropic's to any of them.
# Needs ANTHROPIC_API_KEY, OPENAI_API_KEY, and AWS credentials from the usual places.

backends:
  anthropic:
    type: anthropic
    api_key: ${ANTHROPIC_API_KEY}
    timeouts: {first_byte: 2m}         # move on, rather than wait out an outage
  bedrock:
    type: bedrock
    region: ${AWS_REGION:-us-east-1}
    api: anthropic                     # Claude's own format, so that nothing is translated
  openai:
    type: openai
    api_key: ${OPENAI_API_KEY}

models:
  assistant:
    attempts: 4
    targets:                           # lower priorities go first
      - backend: anthropic
        model: claude-sonnet-4-5
      - backend: bedrock
        model: us.anthropic.claude-sonnet-4-5-20250929-v1:0
        priority: 1
      - backend: openai
        model: gpt-5
        priority: 2

  "text-embedding-*":                  # the client's name passes through
    targets: [openai]
