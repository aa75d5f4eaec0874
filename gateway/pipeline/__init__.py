"""One request's way through the gateway. Start at `pipeline.py`."""
