"""Follows docs/from-litellm.md."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from tests.support.backend import free_port
from tests.support.gateway import GatewayProcess, eventually
from tests.support.needs import ROOT
from tests.support.openai_backend import says

GUIDE = (ROOT / "docs" / "from-litellm.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_its_file_gives_the_result_and_the_report_that_it_shows(imported):
    source, converted = blocks("yaml")
    result = imported(source)
    assert [result.text, result.report] == [converted, *blocks("text")]


async def test_its_commands_end_in_an_answer(backend, tmp_path, cleanup):
    listed = {"data": [{"id": "meta-llama/Llama-3.1-8B-Instruct", "max_model_len": 8192}]}
    routes = {"/health": {}, "/v1/models": listed, "/openai/v1/models": listed}
    provider = await backend(says("Moved"), routes | {"/tokenize": {"count": 1, "tokens": [1]}})
    (tmp_path / "config.yaml").write_text(re.sub(r"https?://[^/\s]+", provider.url, blocks("yaml")[0]))
    port, log = free_port(), tmp_path / "serve.log"
    script = "".join(blocks("sh")).replace("\\\n", "").replace("4000", str(port))
    *setup, serve, ask = re.sub(r"0\.0\.0\.0|localhost", "127.0.0.1", script).splitlines()
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AZURE_API_KEY": "azure-0123456789",
        "LITELLM_MASTER_KEY": "sk-master-0123456789",
        "no_proxy": "127.0.0.1",
    }

    async def start(command, output):
        return await asyncio.create_subprocess_shell(
            f"exec {command}", cwd=tmp_path, env=env, stdout=output, stderr=output
        )

    async def run(command):
        process = await start(command, asyncio.subprocess.PIPE)
        output, errors = await process.communicate()
        assert process.returncode == 0, (command, output, errors)
        return output

    for command in setup:
        await run(command)
    with log.open("wb") as file:
        running = GatewayProcess(f"http://127.0.0.1:{port}", await start(serve, file), log, None)
    cleanup.push_async_callback(running.close)
    await eventually(running.is_ready)

    assert json.loads(await run(ask))["choices"][0]["message"]["content"] == "Moved"
    sent = provider.requests[-1]
    assert (sent.json["model"], sent.headers["api-key"]) == ("gpt-5-eu", "azure-0123456789")
