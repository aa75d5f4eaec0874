"""Every chat API, on Gemini."""

from gateway.core.chat import Answer, Chat, Issuer
from gateway.protocols.codec import Translator
from gateway.protocols.gemini.answer_reader import GeminiReader, read_answer
from gateway.protocols.gemini.request_writer import write_request
from gateway.protocols.repairs import body_repair, when, when_maximum_is_refused
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


def _drop_thinking(body: JsonObject) -> JsonObject:
    config = dict(body.get("generationConfig") or {})
    return body.changed({"generationConfig": config}) if config.pop("thinkingConfig", None) else body


def _drop_budget_0(body: JsonObject) -> JsonObject:
    match body.get("generationConfig"):
        case {"thinkingConfig": {"thinkingBudget": 0}}:
            return _drop_thinking(body)
    return body


class GeminiTranslator(Translator):
    model_family = "gemini"
    max_tokens_paths = (("generationConfig", "maxOutputTokens"),)
    repair_rules = (
        when(
            r"only works in thinking mode|not support setting thinking_budget to 0",
            body_repair("default_thinking", _drop_budget_0),
        ),
        when(r"[Tt]hinking is not supported by this model", body_repair("no_thinking", _drop_thinking)),
        when_maximum_is_refused,
    )

    def __init__(self, issuer: Issuer) -> None:
        self._issuer: Issuer = issuer
        """AI Studio and Vertex AI refuse each other's signatures."""
        self.stream_reader = lambda model: GeminiReader(model, issuer)

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, self._issuer)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model, self._issuer)
