"""Values that chat completions and Responses spell alike."""

from base64 import b64encode
from collections.abc import Collection
from mimetypes import types_map
from pathlib import PurePosixPath
from urllib.parse import unquote_to_bytes

from gateway.core.chat import CacheMark, Document, Image, JsonOutput, Text, Thinking, Tool, ToolResult
from gateway.protocols.fields import Fields

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def read_cache_mark(fields: Fields) -> CacheMark | None:
    """Anthropic's mark as it is, or OpenAI's breakpoint in its terms."""
    if fields.get("prompt_cache_breakpoint"):
        return {"type": "ephemeral"}
    return fields.mapping("cache_control")


def read_image(fields: Fields, name: str, cache: CacheMark | None) -> Image:
    url, detail = fields.required_text(name), fields.text("detail")
    if not _is_data_url(url):
        return Image(url=url, detail=detail, cache=cache)
    media_type, data = _split_data_url(fields, name)
    return Image(data, media_type, detail=detail, cache=cache)


def read_file(fields: Fields, cache: CacheMark | None) -> Document:
    refuse_stored_file(fields)
    name = fields.text("filename")
    if url := fields.text("file_url"):
        return Document(url=url, name=name, cache=cache)
    data = fields.required_text("file_data")
    if _is_data_url(data):
        media_type, data = _split_data_url(fields, "file_data")
    else:
        media_type = types_map.get(PurePosixPath(name or "").suffix.lower(), "application/pdf")
    return Document(data, media_type, name=name, cache=cache)


def refuse_stored_file(fields: Fields) -> None:
    if fields.get("file_id"):
        raise fields.unsupported("file_id", "Send the file's data instead.")


def data_url(media: Image | Document) -> str:
    return f"data:{media.media_type};base64,{media.data}"


def _is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def _split_data_url(fields: Fields, name: str) -> tuple[str, str]:
    header, comma, data = fields.required_text(name).partition(",")
    media_type, *options = header[5:].lower().split(";")
    if not (media_type and comma and data):
        raise fields.invalid(name, "a data URL of the form data:TYPE;base64,DATA")
    if "base64" not in options:
        data = b64encode(unquote_to_bytes(data)).decode()
    return "image/jpeg" if media_type == "image/jpg" else media_type, data


def tool_result(call_id: str, content: list[Text | Image | Document]) -> ToolResult:
    """Providers take a cache mark on the result, and none inside it."""
    result = ToolResult(call_id, content)
    for part in content:
        result.cache, part.cache = part.cache or result.cache, None
    return result


def read_function(function: Fields, cache: CacheMark | None = None) -> Tool:
    return Tool(
        function.required_text("name"),
        function.text("description"),
        function.mapping("parameters"),
        function.flag("strict"),
        cache,
    )


def read_effort(fields: Fields, name: str) -> Thinking | None:
    if fields.get(name) is None:
        return None
    effort = fields.one_of(name, EFFORTS)
    return Thinking(enabled=False) if effort == "none" else Thinking(effort=effort)


def read_output_format(format: Fields | None, schema_under: str | None = None) -> JsonOutput | None:
    """Chat completions nest the schema's fields under a name, and Responses do not."""
    if format is None:
        return None
    kind = read_type(format, ("text", "json_object", "json_schema"))
    if kind != "json_schema":
        return JsonOutput() if kind == "json_object" else None
    spec = format.required_child(schema_under) if schema_under else format
    return JsonOutput(spec.mapping("schema"), spec.text("name"), spec.flag("strict"))


def read_type(fields: Fields, known: Collection[str], advice: str = "") -> str:
    """APIs keep gaining types, so an unknown one is taken to be valid, and untranslatable."""
    kind = fields.required_text("type")
    if kind not in known:
        raise fields.unsupported("type", advice)
    return kind
