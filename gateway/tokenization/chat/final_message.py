"""Refuses the options about a chat's final message that llama.cpp would ignore."""

from gateway.core.errors import unsupported
from gateway.core.tokens import ChatQuery


def check_for_llamacpp(query: ChatQuery) -> None:
    """llama.cpp always continues a final assistant message, and never any other."""
    is_answer = bool(query.messages) and query.messages[-1].get("role") == "assistant"
    if query.continue_final_message:
        if not is_answer:
            message = "llama.cpp can continue only an assistant's message."
            raise unsupported(message, "continue_final_message")
    elif is_answer:
        for option in ("continue_final_message", "add_generation_prompt"):
            if getattr(query, option) is not None:
                message = f"llama.cpp always continues a final assistant message, and would ignore {option}."
                raise unsupported(message, option)
