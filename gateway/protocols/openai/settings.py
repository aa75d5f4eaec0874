"""The top-level settings of chat completions and Responses. Engines take their extensions in both."""

from typing import Any

from gateway.core.chat import Chat
from gateway.protocols.fields import Fields
from gateway.wire.json_object import JsonObject

# Fields that would change the answer, each with the values that would not.
_REFUSED: dict[str, tuple[Any, ...]] = {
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
    """A chat that has yet to get its messages, and whatever the two APIs spell differently."""
    fields = Fields(body)
    fields.refuse({name: _REFUSED[name] for name in body.names() if name in _REFUSED})
    top_k = fields.integer("top_k")
    stop = fields.get("stop")
    return Chat(
        messages=[],
        parallel_tool_calls=fields.flag("parallel_tool_calls"),
        temperature=fields.number("temperature"),
        top_p=fields.number("top_p"),
        top_k=top_k if top_k and top_k > 0 else None,  # Engines spell "off" as 0 or -1.
        seed=fields.integer("seed"),
        presence_penalty=fields.number("presence_penalty") or None,
        frequency_penalty=fields.number("frequency_penalty") or None,
        stop=[text for text in ([stop] if isinstance(stop, str) else fields.texts("stop")) if text],
        user=fields.text("safety_identifier") or fields.text("user"),
    )
