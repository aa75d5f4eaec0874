"""Listening: HTTP, gRPC, the status page, workers and reloads."""
