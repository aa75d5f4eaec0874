"""`gateway serve`."""

import json
import shlex
import signal
from argparse import Namespace
from functools import partial

from gateway.cli.arguments import DEFAULT_CONFIG
from gateway.cli.backend_flags import BackendFlags
from gateway.config.schema import Config
from gateway.core.errors import SetupError
from gateway.core.patterns import is_pattern
from gateway.server.memory import configure_malloc
from gateway.server.reloading import ConfigSource
from gateway.server.service import Service
from gateway.server.sockets import open_listeners
from gateway.server.supervisor import Supervisor
from gateway.server.worker import run_worker

NOTHING_TO_SERVE = f"""\
There is no ./{DEFAULT_CONFIG}. Choose what to serve:

  gateway serve --backend embedded                a small built-in model
  gateway serve --backend http://localhost:8000   a vLLM, SGLang, llama.cpp or Ollama server
  gateway serve --backend openai                  or anthropic or gemini, with its usual key variable
  gateway serve --config FILE                     several backends, keys and limits"""


def run(arguments: Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # By default, SIGHUP during startup ends the process.
    configure_malloc()
    source = _source(arguments)
    config = source.load()
    listeners = open_listeners(config.server, config.server.workers)
    announce = partial(print, _banner(config, listeners[0].port), end="")
    if len(listeners) > 1:
        Supervisor(config, source, listeners).run(announce)
    else:
        create = partial(Service, config, listeners[0])
        run_worker(create, source, lambda served: announce() if served is config else None)
    return 0


def _source(arguments: Namespace) -> ConfigSource:
    names = ("host", "port", "workers", "allow_anonymous")
    flags = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.backend:
        return BackendFlags(arguments.backend, arguments.config, flags)
    if arguments.config is None and not DEFAULT_CONFIG.exists():
        raise SetupError(NOTHING_TO_SERVE)
    return ConfigSource(arguments.config or DEFAULT_CONFIG, flags)


def _banner(config: Config, port: int) -> str:
    host = config.server.host
    shown = f"[{host}]" if ":" in host else host
    scheme = "https" if config.server.tls else "http"
    url = f"{scheme}://{'127.0.0.1' if host in ('0.0.0.0', '::') else shown}:{port}"
    names = list(config.models)
    listed = ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
    served = [name for name in names if config.models[name].targets]
    example = min(served or names, key=is_pattern).replace("*", "MODEL")
    path = "/v1/chat/completions" if served else "/tokenize"
    body = {"model": example, "messages": [{"role": "user", "content": "Hello"}]}
    key = ' -H "Authorization: Bearer $KEY"' if config.authenticates else ""
    data = shlex.quote(json.dumps(body if served else {"model": example, "prompt": "Hello"}))
    return (
        f"Token Gateway is listening on {scheme}://{shown}:{port}\n"
        f"  Models:     {listed}\n"
        f"  Playground: {url}/ui\n"
        f"  Try:        curl {url}{path}{key} -H 'Content-Type: application/json' -d {data}\n"
    )
