"""OpenInference spans. Nothing here is imported unless tracing is on."""
