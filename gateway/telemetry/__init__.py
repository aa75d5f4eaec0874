"""Metrics, spans and the access log. Each reads the record of a finished request."""
