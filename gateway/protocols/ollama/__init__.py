"""Ollama's native API, used because its OpenAI routes silently truncate long prompts."""
