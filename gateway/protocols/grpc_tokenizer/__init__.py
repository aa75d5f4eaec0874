"""The gRPC protocol of llm-d's tokenizer sidecar. Its modules need the `grpc` extra."""

SERVICE = "tokenization.TokenizationService"
LONGEST_CALL = 30.0
"""Seconds."""

_MAX_MESSAGE = 100 * 2**20
MESSAGE_LIMITS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE),
    ("grpc.max_send_message_length", _MAX_MESSAGE),
)
