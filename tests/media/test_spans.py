"""Spans of rerank, audio and images: their texts, never their files, and nothing that is to be hidden."""

import pytest

from tests.support.collector import Collector, set_tracing_environment
from tests.support.gateway import one_backend

FILE = ("a.wav", b"the bytes of a file")
ANSWERS = {
    "Rerank": {"results": [{"index": 0, "relevance_score": 0.5}]},
    "Images": {"data": [{"b64_json": "the bytes of a file"}]},
}
CALLS = {
    "Rerank": lambda client: client.post(
        "/rerank", cast_to=object, body={"model": "m", "query": "A question", "documents": ["A question?"]}
    ),
    "Transcription": lambda client: client.audio.transcriptions.create(
        model="m", file=FILE, prompt="A question"
    ),
    "Images": lambda client: client.images.edit(model="m", image=FILE, prompt="A question"),
    "Speech": lambda client: client.audio.speech.create(model="m", voice="alloy", input="A question"),
    "Moderation": lambda client: client.moderations.create(model="m", input="A question"),
}


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("name", CALLS)
async def test_each_route_has_a_span(backend, gateway, monkeypatch, name, hidden):
    answer = ANSWERS.get(name, {"text": "An answer"})
    routes = {"/v1/audio/speech": lambda exchange: exchange.reply(FILE[1], content_type="audio/mpeg")}
    hiding = dict.fromkeys(["OPENINFERENCE_HIDE_INPUTS", "OPENINFERENCE_HIDE_OUTPUTS"], str(hidden))
    async with Collector() as collector:
        set_tracing_environment(monkeypatch, collector.env | hiding)
        running = await gateway(one_backend((await backend(answer, routes)).url))
        await CALLS[name](running.openai())
        span = await collector.next_span()
    shown = str(span.proto)
    assert (span.name, span.attributes["openinference.span.kind"]) == (
        name,
        "RERANKER" if name == "Rerank" else "LLM",
    )
    assert ("A question" in shown, "bytes of a file" in shown) == (not hidden, False)
    assert not (hidden and "An answer" in shown)
