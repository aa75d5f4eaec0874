"""Metrics, spans and the access log: three readers of one record per request."""
