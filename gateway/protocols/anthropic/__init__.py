"""Anthropic's Messages API, for both clients and backends."""
