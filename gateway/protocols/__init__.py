"""The APIs that clients and backends speak, and the translations between them. Nothing here does I/O."""
