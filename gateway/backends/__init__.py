"""One adapter per backend type. `base.py` has the interface that the rest of the gateway uses."""
