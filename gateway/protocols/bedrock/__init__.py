"""Amazon Bedrock: its Converse API, and the calls that wrap a model's own format."""
