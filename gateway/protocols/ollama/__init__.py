"""Ollama's native API. Its OpenAI routes cut long prompts silently, and this one can refuse them."""
