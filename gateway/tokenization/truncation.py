"""vLLM's `truncate_prompt_tokens`, which its generation honours and its /tokenize does not."""

from gateway.core.tokens import ChatQuery, Tokenized
from gateway.tokenization.media import has_media


def truncate(result: Tokenized, query: ChatQuery, is_honoured: bool | None) -> None:
    """Cuts the result as generation would. Where that is not certain, it stays whole as an estimate."""
    limit = query.extra.get("truncate_prompt_tokens")
    if limit is None or is_honoured is False or (type(limit) is int and limit >= result.count):
        return
    # -1 stands for whatever room the server has, and images are expanded only after the cut.
    if is_honoured is None or type(limit) is not int or limit < 1 or has_media(query):
        result.origin = "estimate"
        return
    kept = slice(limit) if query.extra.get("truncation_side") == "right" else slice(-limit, None)
    result.count, result.segments = limit, None
    result.tokens = result.tokens and result.tokens[kept]
    result.token_strs = result.token_strs and result.token_strs[kept]
