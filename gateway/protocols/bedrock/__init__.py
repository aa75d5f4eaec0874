"""Amazon Bedrock's Converse API, and its invoke API, which wraps a model's own format."""
