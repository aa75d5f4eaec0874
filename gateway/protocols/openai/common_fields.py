"""Reads the request fields that chat completions and Responses have in common."""

from base64 import b64encode
from collections.abc import Callable, Collection
from mimetypes import types_map
from pathlib import PurePosixPath
from urllib.parse import unquote_to_bytes

from gateway.core.chat import (
    EFFORTS,
    CacheControl,
    Chat,
    Document,
    Image,
    JsonOutput,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    ToolResult,
)
from gateway.protocols.fields import Fields
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

# Unsupported fields, each with the default values that are accepted.
_REFUSED: Json = {
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "audio": (),
    "modalities": ([], ["text"]),
    "web_search_options": (),
    "moderation": (),
    "functions": ([],),
    "function_call": ("none", "auto"),
    # Extensions of vLLM, SGLang and llama.cpp.
    "best_of": (1,),
    "min_p": (0,),
    "min_tokens": (0,),
    "typical_p": (1,),
    "repetition_penalty": (1,),
    "repeat_penalty": (1,),
    "length_penalty": (1,),
    "skip_special_tokens": (True,),
    **dict.fromkeys(("echo", "ignore_eos", "use_beam_search", "include_stop_str_in_output"), (False,)),
    **dict.fromkeys(("add_special_tokens", "return_token_ids"), (False,)),
    **dict.fromkeys(("stop_token_ids", "allowed_token_ids", "bad_words", "documents"), ([],)),
    **dict.fromkeys(("chat_template_kwargs", "mm_processor_kwargs", "structured_outputs"), ({},)),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), ()),
    **dict.fromkeys(("json_schema", "regex", "ebnf", "grammar", "structural_tag"), ()),
    **dict.fromkeys(("chat_template", "prompt_logprobs", "truncate_prompt_tokens", "lora_path"), ()),
}


def read_settings(body: JsonObject) -> Chat:
    """A chat with the common top-level settings. The caller adds the messages and the rest."""
    fields = Fields(body)
    fields.refuse({name: _REFUSED[name] for name in body.names() if name in _REFUSED})
    top_k = fields.integer("top_k")
    return Chat(
        messages=[],
        parallel_tool_calls=fields.flag("parallel_tool_calls"),
        temperature=fields.number("temperature"),
        top_p=fields.number("top_p"),
        top_k=top_k if top_k and top_k > 0 else None,  # Engines spell "off" as 0 or -1.
        seed=fields.integer("seed"),
        presence_penalty=fields.number("presence_penalty") or None,
        frequency_penalty=fields.number("frequency_penalty") or None,
        stop=[text for text in fields.text_or_texts("stop") if text],
        user=fields.text("safety_identifier") or fields.text("user"),
        cache_key=fields.text("prompt_cache_key"),
        cache_salt=fields.text("cache_salt"),
    )


def read_cache_control(fields: Fields) -> CacheControl | None:
    """Anthropic's `cache_control`, or OpenAI's `prompt_cache_breakpoint` converted to it."""
    if fields.get("prompt_cache_breakpoint"):
        return {"type": "ephemeral"}
    return fields.mapping("cache_control")


def read_image(fields: Fields, name: str, cache: CacheControl | None) -> Image:
    url, detail = fields.required_text(name), fields.text("detail")
    if not _is_data_url(url):
        return Image(url=url, detail=detail, cache=cache)
    media_type, data = _split_data_url(fields, name)
    return Image(data, media_type, detail=detail, cache=cache)


def read_file(fields: Fields, cache: CacheControl | None) -> Document:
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
    """Move `cache_control` from the content to the result, the only place where providers accept it."""
    result = ToolResult(call_id, content)
    for part in content:
        result.cache, part.cache = part.cache or result.cache, None
    return result


def read_function(function: Fields, cache: CacheControl | None = None) -> Tool:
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
    """An unknown type is `unsupported` rather than invalid, because APIs keep adding types."""
    kind = fields.required_text("type")
    if kind not in known:
        raise fields.unsupported("type", advice)
    return kind


def read_tool_choice(
    request: Fields, tools: list[Tool], read_name: Callable[[Fields], str], allowed_under: str | None = None
) -> tuple[list[Tool], ToolChoice | None]:
    """The tools that the model may call, and the choice. Chat nests `allowed_tools` under a name."""
    if request.get("tool_choice") is None:
        return tools, None
    if not isinstance(request.get("tool_choice"), dict):
        return tools, ToolChoice(request.one_of("tool_choice", ("auto", "required", "none")))
    choice = request.required_child("tool_choice")
    if choice.get("type") != "allowed_tools":
        return tools, ToolChoice("required", read_name(choice))
    allowed = choice.required_child(allowed_under) if allowed_under else choice
    names = set(map(read_name, allowed.children("tools")))
    mode = ToolChoice(allowed.one_of("mode", ("auto", "required")))
    return [tool for tool in tools if tool.name in names], mode
