"""One adapter per backend type: its paths, credentials, formats and quirks."""
