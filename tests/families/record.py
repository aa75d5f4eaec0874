"""Records what an engine makes of the generated requests, with no GPU and no server.

    PYTHON -m tests.families.record vllm|sglang [FAMILY ...]

PYTHON has the engine installed, in the version that tests/data/families/README.md names.
"""

import asyncio
import copy
import json
import os
import sys
from types import SimpleNamespace

from tests.families import generated
from tests.families.catalog import FOLDER, RECORDINGS, digest

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}


async def vllm(folder):
    """The render route, which is what generation sees."""
    import httpx
    from vllm.config import VllmConfig
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.launch import RenderSubcommand
    from vllm.entrypoints.launchers.app import build_app
    from vllm.entrypoints.launchers.render.app_state import init_render_app_state
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    RenderSubcommand.add_cli_args(parser := FlexibleArgumentParser())
    tools = {"gpt": "openai", "mis": "mistral"}.get(folder.name[:3], "pythonic")
    flags = parser.parse_args([str(folder), "--enable-auto-tool-choice", "--tool-call-parser", tools])
    flags.model = str(folder)
    app = build_app(flags, ("render",))
    await init_render_app_state(
        VllmConfig(model_config=AsyncEngineArgs.from_cli_args(flags).create_model_config()), app.state, flags
    )
    client = httpx.AsyncClient(
        transport=httpx.ASGITransport(app, raise_app_exceptions=False), base_url="http://vllm"
    )

    async def ask(body):
        answer = await client.post("/v1/chat/completions/render", json={"model": flags.model, **body})
        return answer.json()["token_ids"] if answer.status_code == 200 else answer.text

    return ask, app.state.vllm_config.model_config.is_multimodal_model


async def sglang(folder):
    """Its chat handler's own preparation, around a stand-in for the tokenizer manager."""
    from sglang.srt import runtime_context
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
    from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
    from sglang.srt.hf_transformers.tokenizer import get_tokenizer
    from sglang.srt.parser.template_manager import TemplateManager

    runtime_context.get_context().override_server_args().install()
    config = SimpleNamespace(**json.loads((folder / "config.json").read_bytes()))
    model = SimpleNamespace(
        hf_config=config, vocab_size=2**20, is_multimodal=False, get_default_sampling_params=dict
    )
    manager = SimpleNamespace(
        tokenizer=get_tokenizer(str(folder)),
        processor=None,
        mm_processor=None,
        model_config=model,
        server_args=None,
        config_value=lambda name: None,
        served_model_name="m",
        model_path=str(folder),
    )
    (templates := TemplateManager()).load_chat_template(manager, None, str(folder))
    handler = OpenAIServingChat(manager, templates)

    async def ask(body):
        try:
            request = ChatCompletionRequest.model_validate(body)
            if refusal := handler._validate_request(request):
                return refusal
            handler._prepare_reasoning_effort(request)
            return handler._process_messages(request, False).prompt_ids
        except Exception as error:
            return repr(error)

    return ask, False


async def main(engine, *names):
    requests = generated.requests()
    for name in names or sorted(path.name for path in FOLDER.iterdir()):
        ask, takes_images = await {"vllm": vllm, "sglang": sglang}[engine](FOLDER / name)
        answers = {
            request: await ask(copy.deepcopy(body))
            for request, body in requests.items()
            if takes_images or "image" not in request
        }
        (FOLDER.parent / f"families-{engine}-{name}.json").write_text(
            json.dumps(answers)
        )  # To look into a difference.
        served = {
            request: f"{len(ids)} {digest(ids)}" for request, ids in answers.items() if isinstance(ids, list)
        }
        (RECORDINGS / engine / f"{name}.generated.json").write_text(json.dumps(served, indent=0) + "\n")
        print(f"{name}: {len(served)} of {len(answers)} served", flush=True)


if __name__ == "__main__":
    os.environ.update(ENVIRONMENT)
    asyncio.run(main(*sys.argv[1:]))
