"""Anthropic's Messages API, as clients speak it and as backends do."""
