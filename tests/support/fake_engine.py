"""The token routes of vLLM and SGLang, answered by a local tokenizer."""

from gateway.core.tokens import PromptQuery
from tests.support.tokenizers import chat_query


class FakeEngine:
    """It names `origin`, and tokenizes with `tokenizer`."""

    def __init__(self, origin, tokenizer, info=None):
        self.origin, self.tokenizer = str(origin), tokenizer
        self.routes = {
            "/v1/models": lambda exchange: exchange.reply(
                {
                    "data": [
                        {"id": "base", "root": self.origin},
                        {"id": "m", "parent": "base", "root": "/adapters/m"},
                    ]
                }
            ),
            "/get_model_info": lambda exchange: exchange.reply({"tokenizer_path": self.origin}),
            "/tokenizer_info": lambda exchange: exchange.reply(info or {}, 200 if info else 404),
            "/tokenize": self._tokenize,
        }

    def _tokenize(self, exchange):
        body = exchange.json
        result = self.tokenizer.tokenize(
            chat_query(body) if "messages" in body else PromptQuery(prompt=body["prompt"])
        )
        if result.tokens is None:
            return exchange.reply({"error": {"message": "It is not a multimodal model."}}, 400)
        return exchange.reply({"count": result.count, "tokens": result.tokens})
