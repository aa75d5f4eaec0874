"""The stages that every request passes through. Start with `Pipeline._handle` in `pipeline.py`."""
