"""Bytes on the wire: JSON objects, stream framing, and the upstream HTTP client."""
