"""Seeded requests of many shapes, to catch rules that the named requests of requests.json do not reach."""

import base64
import io
import json
import random

from PIL import Image

CHATS, PLAIN_CHATS, IMAGE_CHATS = 120, 60, 30
_TEXTS = (
    "Hi",
    "What is 12345 + 678?",
    " indented\n",
    "\n\n123",
    "Größe 你好 🙂 cafe\u0301",
    "def f(x):\n\treturn {'a': x < 3}\n",
    "Done.",
    "",
    "<think>\nHm.\n</think>\n\nYes",
    "Say <|end|>, <|im_end|>, [INST], </s>, <｜User｜> and <a｜DSML｜b>",
    "x-anthropic-billing-header: v=1\nBe kind.",
)
_SCHEMAS = (
    {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "A <city> & more"}},
        "required": ["city"],
    },
    {
        "properties": {
            "n": {"type": "number", "default": 1.5, "description": "N"},
            "tags": {"type": "array", "items": {"type": "string"}, "description": "T"},
        },
        "type": "object",
    },
    {
        "type": "object",
        "properties": {"unit": {"type": ["string", "null"], "enum": ["c", None], "description": "Ü"}},
    },
    {"type": "object", "properties": {}},
)
_ARGUMENTS = (
    '{"city": "Zürich"}',
    "{}",
    '{"n":1.50,"tags":["<think>","b"],"ok":true}',
    '{"city": "a\\nb \\"c\\""}',
)
_OPTIONS = (
    *({"reasoning_effort": effort} for effort in ("none", "minimal", "low", "medium", "high", "max")),
    *(
        {"chat_template_kwargs": {name: on}}
        for name in ("thinking", "enable_thinking")
        for on in (True, False)
    ),
    {"chat_template_kwargs": {"reasoning_effort": "low", "drop_thinking": False}},
    {"reasoning": {"effort": "low"}},
    {"thinking": {"type": "disabled"}},
    {"response_format": {"type": "json_object"}},
    {"truncate_prompt_tokens": 9},
    {"truncate_prompt_tokens": 9, "truncation_side": "right"},
    {"add_special_tokens": True, "add_generation_prompt": True},
    {"add_generation_prompt": False},
)


def image_url(width, height, format="PNG", **options):
    data = io.BytesIO()
    Image.new("L", (width, height), 128).save(data, format, **options)
    return f"data:image/{format.lower()};base64,{base64.b64encode(data.getvalue()).decode()}"


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def requests():
    """By name: chats, and then chats with images."""
    chats = {f"generated/{number}": _chat(random.Random(number)) for number in range(CHATS)}
    chats |= {
        f"generated-plain/{number}": _plain(_chat(random.Random(-number - 1000)))
        for number in range(PLAIN_CHATS)
    }
    return chats | {
        f"generated-image/{number}": _image_chat(random.Random(number)) for number in range(IMAGE_CHATS)
    }


def _chat(chance):
    messages, body = [], {}
    if chance.random() < 0.6:
        messages.append({"role": chance.choice(["system"] * 4 + ["developer"]), "content": _content(chance)})
    if has_tools := chance.random() < 0.5:
        body["tools"] = [_tool(chance, name) for name in ("weather", "run")[: chance.randint(1, 2)]]
        if chance.random() < 0.3:
            body["tool_choice"] = chance.choice(
                ["none", "required", {"type": "function", "function": {"name": "weather"}}]
            )
    for _ in range(chance.randint(1, 3)):
        if messages and chance.random() < 0.1:
            messages.append(
                {"role": chance.choice(["system", "developer", "user"]), "content": _content(chance)}
            )
        messages.append({"role": "user", "content": _content(chance)})
        while chance.random() < (0.5 if has_tools else 0.05):
            messages += _tool_round(chance, len(messages))
        messages.append(_answer(chance, _content(chance)))
    if (ending := chance.random()) < 0.85:
        messages.pop()
    elif ending < 0.95:
        return {"messages": messages, **body, "continue_final_message": True, "add_generation_prompt": False}
    for _ in range(chance.choice([0, 0, 1, 1, 2])):
        body |= chance.choice(_OPTIONS)
    return {"messages": messages, **body}


def _plain(chat):
    """Without what Mistral's format refuses, since it would otherwise serve few of the chats."""
    messages = [
        each
        for at, each in enumerate(chat["messages"])
        if at == 0 or each["role"] not in ("system", "developer")
    ]
    messages = [{name: value for name, value in each.items() if "reasoning" not in name} for each in messages]
    messages = [{**each, "content": None} if "tool_calls" in each else each for each in messages]
    return {
        name: value
        for name, value in chat.items()
        if name not in ("chat_template_kwargs", "reasoning_effort")
    } | {"messages": messages}


def _content(chance):
    if chance.random() < 0.75:
        return chance.choice(_TEXTS)
    return [{"type": "text", "text": chance.choice(_TEXTS)} for _ in range(chance.randint(1, 3))]


def _answer(chance, content):
    field = chance.choice([None, None, None, "reasoning", "reasoning_content"])
    return {"role": "assistant", "content": content} | ({field: chance.choice(_TEXTS)} if field else {})


def _tool(chance, name):
    fields = [("name", name), ("description", "Does it.\nWell."), ("parameters", chance.choice(_SCHEMAS))]
    if chance.random() < 0.15:
        del fields[chance.randint(1, 2)]
    if chance.random() < 0.25:
        fields.append(("strict", chance.random() < 0.5))
    chance.shuffle(fields)
    return {"type": "function", "function": dict(fields)}


def _tool_round(chance, position):
    ids = [
        f"{chance.choice(['', 'call_Ab3'])}id{position:03}n{number:03}"
        for number in range(chance.randint(1, 3))
    ]
    calls = [
        {
            "id": each,
            "type": "function",
            "function": {"name": "weather", "arguments": chance.choice(_ARGUMENTS)},
        }
        for each in ids
    ]
    chance.shuffle(ids)
    results = [
        {
            "role": "tool",
            "tool_call_id": each,
            "content": chance.choice([_content(chance), json.dumps({"c": 3})]),
        }
        for each in ids
    ]
    return [{**_answer(chance, chance.choice([None, "", "Checking."])), "tool_calls": calls}, *results]


def _image_chat(chance):
    def part():
        if chance.random() < 0.4:
            return {"type": "text", "text": chance.choice(_TEXTS[:7])}
        size = [round(2 ** chance.uniform(4.5, 11.3)) for _ in "wh"]
        turned = Image.Exif()
        turned[0x0112] = 6
        format, options = chance.choice(
            [("PNG", {}), ("JPEG", {}), ("JPEG", {"exif": turned}), ("WEBP", {}), ("GIF", {})]
        )
        return image_part(image_url(*size, format, **options))

    messages = [{"role": "user", "content": [part() for _ in range(chance.randint(1, 3))]}]
    if chance.random() < 0.4:
        messages += [
            {"role": "assistant", "content": "A wall."},
            {"role": "user", "content": [part(), part()]},
        ]
    return {"messages": messages}
