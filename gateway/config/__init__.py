"""The YAML file: its schema, and loading it."""
