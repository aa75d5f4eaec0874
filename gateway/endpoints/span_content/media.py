"""The span content of rerank, moderation, audio and images. Files and sound are never part of a span."""

from gateway.endpoints.span_content.base import JsonContent, request_model, usage_attributes
from gateway.endpoints.span_content.json_access import Json, as_list, as_object, as_objects, as_text
from gateway.telemetry.record import Record
from gateway.telemetry.redaction import REDACTED, Hide, Redaction
from gateway.telemetry.span_content import Attributes


class MediaContent(JsonContent):
    kind = "LLM"
    prompt_flags = JsonContent.prompt_flags | Hide.PROMPTS
    answer_fields = JsonContent.answer_fields | {"segments", "words", "logprobs"}

    def __init__(self, name: str) -> None:
        self.name = name

    def record_attributes(self, record: Record) -> Attributes:
        yield "llm.model_name", record.response_model or request_model(record)
        yield from usage_attributes(record)

    def body_attributes(self, received: bytes, sent: bytes, stream: bool, hide: Redaction) -> Attributes:
        return super().body_attributes(received, b"" if stream else sent, False, hide)


class BinaryContent(MediaContent):
    def body_attributes(self, received: bytes, sent: bytes, stream: bool, hide: Redaction) -> Attributes:
        return super().body_attributes(received, b"", False, hide)


class ImageContent(BinaryContent):
    prompt_fields = JsonContent.prompt_fields | {"images", "mask"}
    prompt_flags = MediaContent.prompt_flags | Hide.INPUT_IMAGES


class RerankContent(JsonContent):
    name, kind = "Rerank", "RERANKER"
    prompt_fields = JsonContent.prompt_fields | {"query", "instruct", "instruction"}
    answer_fields = frozenset({"results"})
    echo_fields = answer_fields

    def record_attributes(self, record: Record) -> Attributes:
        yield "reranker.model_name", record.response_model or request_model(record)
        yield from usage_attributes(record)

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        def shown(value: object) -> str:
            return REDACTED if self.hides_prompt(hide) else as_text(as_object(value).get("text", value))

        yield "reranker.query", shown(request.get("query")) or None
        yield (
            "reranker.top_k",
            top_n if type(top_n := request.get("top_n")) is int and 0 < top_n < 2**31 else None,
        )
        for position, result in enumerate(
            () if hide.any(Hide.OUTPUTS) else as_objects(answer.get("results"))
        ):
            yield f"reranker.output_documents.{position}.document.id", str(result.get("index"))
            yield f"reranker.output_documents.{position}.document.score", result.get("relevance_score")
        for index, document in enumerate(as_list(request.get("documents"))):
            yield f"reranker.input_documents.{index}.document.content", shown(document)
