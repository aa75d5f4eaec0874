"""A modelled replica behind vLLM's chat API and metrics, on a real socket."""

import contextlib

import msgspec
from aiohttp import web

from tests.support.fleet import TOKEN_BYTES, Hardware, RunningReplica, Sequence, answer, render

MODEL = "fleet"
WINDOW = 262_144

_METRICS = """\
vllm:num_requests_running{{engine="0",model_name="fleet"}} {running}
vllm:num_requests_waiting{{engine="0",model_name="fleet"}} {waiting}
vllm:kv_cache_usage_perc{{engine="0",model_name="fleet"}} {usage}
vllm:cache_config_info{{block_size="{block_size}",engine="0",num_gpu_blocks="{blocks}"}} 1.0
"""


class ReplicaServer:
    """Use with `async with`."""

    def __init__(self, hardware: Hardware | None = None, speed: float = 1) -> None:
        self.replica = RunningReplica(hardware, speed)

    async def __aenter__(self) -> "ReplicaServer":
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "vllm", "max_model_len": WINDOW}
        pages = {
            "/health": {},
            "/version": {"version": "0.35.0"},
            "/v1/models": {"object": "list", "data": [model]},
        }

        async def page(request: web.Request) -> web.Response:
            return web.json_response(pages[request.path])

        app = web.Application(client_max_size=2**26)
        app.add_routes([web.post("/v1/chat/completions", self._chat), web.get("/metrics", self._metrics)])
        app.add_routes([web.get(path, page) for path in pages])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_) -> None:
        await self._runner.cleanup()

    async def _metrics(self, request: web.Request) -> web.Response:
        replica = self.replica
        text = _METRICS.format(
            running=len(replica.running),
            waiting=len(replica.waiting),
            usage=replica.kv_usage,
            block_size=replica.hardware.block_tokens,
            blocks=replica.cache.capacity,
        )
        return web.Response(text=text)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = msgspec.json.decode(await request.read())
        prompt = render([(message["role"], message["content"].encode()) for message in body["messages"]])
        tokens = body.get("max_tokens") or body["max_completion_tokens"]
        text, sent = answer(tokens).decode(), 0
        async with contextlib.aclosing(
            self.replica.generate(prompt, tokens, body.get("cache_salt", ""))
        ) as outputs:
            if not body.get("stream"):
                *_, sequence = [each async for each in outputs]
                choice = {
                    "index": 0,
                    "message": {"role": "assistant", "content": text},
                    "finish_reason": "length",
                }
                return web.json_response(_envelope("chat.completion", [choice], usage=_usage(sequence)))
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            async for sequence in outputs:
                delta = {
                    "role": "assistant",
                    "content": text[sent : (sent := sequence.generated * TOKEN_BYTES)],
                }
                await response.write(_event([{"index": 0, "delta": delta, "finish_reason": None}]))
        end = _event([{"index": 0, "delta": {}, "finish_reason": "length"}]) + _event(
            [], usage=_usage(sequence)
        )
        await response.write_eof(end + b"data: [DONE]\n\n")
        return response


def _usage(sequence: Sequence) -> dict:
    return {
        "prompt_tokens": sequence.prompt_tokens,
        "completion_tokens": sequence.generated,
        "total_tokens": sequence.prompt_tokens + sequence.generated,
        "prompt_tokens_details": {"cached_tokens": sequence.cached_tokens},
    }


def _envelope(kind: str, choices: list[dict], **more) -> dict:
    return {"id": "chatcmpl-fleet", "object": kind, "created": 0, "model": MODEL, "choices": choices, **more}


def _event(choices: list[dict], **more) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(_envelope("chat.completion.chunk", choices, **more))
