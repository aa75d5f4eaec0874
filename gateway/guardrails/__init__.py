"""Guardrails: services that see the texts of a request or an answer, and may block or rewrite them."""
