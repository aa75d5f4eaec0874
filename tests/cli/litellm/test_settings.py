"""What each of LiteLLM's settings becomes."""

import pytest

from gateway.cli.litellm.providers import PROVIDERS
from gateway.config.vendors import VENDORS
from tests.support.litellm import deployment, guardrail, proxy

AZURE = "https://acme.openai.azure.com"
FOUNDRY = "https://acme.services.ai.azure.com"
ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/x"


def only_target(result):
    ((target,),) = (model["targets"] for model in result["models"].values())
    return target


@pytest.mark.parametrize(
    ("model", "params", "backend", "sent"),
    [
        ("gpt-5", {}, {"type": "openai", "api_key": "${OPENAI_API_KEY}"}, "gpt-5"),
        (
            "claude-opus-5",
            {"api_key": "os.environ/K"},
            {"type": "anthropic", "api_key": "${K}"},
            "claude-opus-5",
        ),
        (
            "openai/org/llm",
            {"api_base": "https://llm.example/v1/chat/completions", "organization": "org-1"},
            {
                "type": "openai",
                "url": "https://llm.example/v1",
                "api_key": "${OPENAI_API_KEY:-}",
                "headers": {"openai-organization": "org-1"},
            },
            "org/llm",
        ),
        (
            "openai/responses/o3",
            {"api_key": "k"},
            {"type": "openai", "api_key": "k", "apis": ["responses"]},
            "o3",
        ),
        (
            "azure/x",
            {"api_base": f"{AZURE}/openai/deployments/eu/embeddings?api-version=2024-10-21", "api_key": "k"},
            {"type": "azure", "url": AZURE, "api_key": "k", "api_version": "2024-10-21"},
            "eu",
        ),
        (
            "azure/o3",
            {"api_base": f"{AZURE}/openai/responses?api-version=2025-04-01-preview", "api_key": "k"},
            {"type": "azure", "url": AZURE, "api_key": "k", "api_version": "2025-04-01-preview"},
            "o3",
        ),
        (
            "openai/x",
            {"api_base": "https://llm.example/v1/chat/completions?tenant=a", "api_key": "k"},
            {"type": "openai", "url": "https://llm.example/v1?tenant=a", "api_key": "k"},
            "x",
        ),
        (
            "azure_ai/DeepSeek-R1",
            {"api_base": f"{FOUNDRY}/models/chat/completions?api-version=2024-05-01-preview", "api_key": "k"},
            {"type": "azure", "url": FOUNDRY, "api_key": "k"},
            "DeepSeek-R1",
        ),
        (
            "azure_ai/mistral-large",
            {"api_base": "https://large.eastus2.models.ai.azure.com/", "api_key": "k"},
            {"type": "openai", "url": "https://large.eastus2.models.ai.azure.com", "api_key": "k"},
            "mistral-large",
        ),
        (
            "azure_ai/claude-opus-5",
            {"api_base": f"{AZURE}/anthropic/v1/messages", "api_key": "k"},
            {"type": "anthropic", "url": f"{AZURE}/anthropic", "api_key": "k"},
            "claude-opus-5",
        ),
        (
            "vertex_ai/claude-opus-5",
            {"vertex_project": "p", "vertex_location": "eu"},
            {"type": "vertex", "project": "p", "region": "eu", "api": "anthropic"},
            "claude-opus-5",
        ),
        (
            "bedrock/invoke/us.anthropic.claude-opus-5",
            {"aws_region_name": "us-east-1"},
            {"type": "bedrock", "region": "us-east-1", "api": "anthropic"},
            "us.anthropic.claude-opus-5",
        ),
        ("bedrock/converse/x", {"model_id": ARN}, {"type": "bedrock", "region": "${AWS_REGION}"}, ARN),
        (
            "org/llm",
            {"custom_llm_provider": "hosted_vllm", "extra_headers": {"X-Key": "Bearer os.environ/K"}},
            {
                "type": "vllm",
                "url": "${HOSTED_VLLM_API_BASE}",
                "api_key": "${HOSTED_VLLM_API_KEY:-}",
                "headers": {"x-key": "Bearer ${K}"},
            },
            "org/llm",
        ),
        (
            "cohere/rerank-v3.5",
            {},
            {"type": "openai", "url": "https://api.cohere.com/v2", "api_key": "${COHERE_API_KEY}"},
            "rerank-v3.5",
        ),
        (
            "fireworks_ai/x",
            {"api_key": "k"},
            {"type": "fireworks", "api_key": "k"},
            "accounts/fireworks/models/x",
        ),
    ],
)
def test_a_deployment_becomes_a_backend_and_a_target(imported, model, params, backend, sent):
    result = imported(proxy(deployment("m", model, **params)))
    assert list(result["backends"].values()) == [backend]
    assert only_target(result)["model"] == sent
    assert result.paths() == []


def test_every_vendor_has_a_prefix_that_needs_only_a_model(imported):
    result = imported(proxy(*(deployment(prefix, f"{prefix}/x") for prefix in PROVIDERS)))
    assert list(result["models"]) == list(PROVIDERS)
    assert {backend["type"] for backend in result["backends"].values()} >= set(VENDORS)


def test_an_address_in_environment_variables_is_used(imported):
    result = imported(proxy(deployment("m"), environment_variables={"OPENAI_API_BASE": "http://llm/v1"}))
    assert result["backends"]["openai"]["url"] == "${OPENAI_API_BASE}"
    assert result.paths() == ["environment_variables"]


def test_a_deployments_own_values_beat_its_credentials(imported):
    values = {"api_base": AZURE, "api_key": "os.environ/SHARED", "client_secret": "s"}
    result = imported(
        proxy(
            deployment("a", "azure/a", litellm_credential_name="eu"),
            deployment("b", "azure/b", litellm_credential_name="eu", api_key="own"),
            deployment("c", "azure/c", litellm_credential_name="in-the-database"),
            credential_list=[{"credential_name": "eu", "credential_values": values}],
        )
    )
    assert [(each["url"], each["api_key"]) for each in result["backends"].values()] == [
        (AZURE, "${SHARED}"),
        (AZURE, "own"),
    ]
    assert result.paths() == ["model_list[2]", "credential_list[0].credential_values.client_secret"]


def test_only_deployments_without_limits_share_a_backend(imported):
    limits = {"rpm": 60, "tpm": "os.environ/TPM", "max_parallel_requests": 4}
    result = imported(
        proxy(deployment("a"), deployment("b"), deployment("c", **limits), deployment("d", **limits))
    )
    backends = [model["targets"][0]["backend"] for model in result["models"].values()]
    assert backends == ["openai", "openai", "openai-c", "openai-d"]
    assert result["backends"]["openai-c"]["limits"] == {
        "requests_per_minute": 60,
        "tokens_per_minute": "${TPM}",
    }
    assert result["backends"]["openai-c"]["max_concurrent"] == 4


@pytest.mark.parametrize(
    ("params", "strategy", "expected"),
    [
        ([{"weight": 3, "rpm": 1}, {"rpm": 9}], "simple-shuffle", [(0, 3), (0, 0)]),
        ([{"rpm": 30, "tpm": 1}, {"rpm": 10, "tpm": 9}], "simple-shuffle", [(0, 30), (0, 10)]),
        ([{"tpm": 2}, {"tpm": 9}], "simple-shuffle", [(0, 2), (0, 9)]),
        ([{"rpm": 30}, {"rpm": 10}], "least-busy", [(0, 1), (0, 1)]),
        ([{"order": 5, "rpm": 7}, {}, {"order": 1}], "simple-shuffle", [(1, 1), (2, 1), (0, 1)]),
    ],
)
def test_weights_and_order(imported, params, strategy, expected):
    entries = [deployment("m", f"openai/v{index}", **each) for index, each in enumerate(params)]
    model = imported(proxy(*entries, router_settings={"routing_strategy": strategy}))["models"]["m"]
    targets = sorted(model["targets"], key=lambda target: target["model"])
    assert [(target.get("priority", 0), target.get("weight", 1)) for target in targets] == expected
    assert model.get("balance") == ("least_busy" if strategy == "least-busy" else None)


def test_retries_and_timeouts_come_from_the_nearest_place(imported):
    result = imported(
        proxy(
            deployment("a", num_retries=0, timeout=5, stream_timeout=0.5),
            deployment("b"),
            router_settings={"num_retries": 4, "timeout": 30},
            litellm_settings={"num_retries": 9},
        )
    )
    assert [model["attempts"] for model in result["models"].values()] == [1, 5]
    timeouts = [backend["timeouts"] for backend in result["backends"].values()]
    assert timeouts == [{"first_byte": "5s", "idle": "0.5s"}, {"first_byte": "30s"}]
    assert result.paths() == ["litellm_settings.num_retries"]


def test_a_models_own_fallbacks_replace_the_default_ones(imported):
    result = imported(
        proxy(
            *map(deployment, ["a", "b", "long", "cheap"]),
            router_settings={"fallbacks": [{"a": ["b", "gone"]}], "num_retries": 0},
            litellm_settings={"default_fallbacks": ["cheap"], "context_window_fallbacks": [{"a": ["long"]}]},
        )
    )
    models = {name: (model.get("fallbacks"), model["attempts"]) for name, model in result["models"].items()}
    assert models == {
        "a": (["b", "long"], 4),
        "b": (["cheap"], 2),
        "long": (["cheap"], 2),
        "cheap": (None, 1),
    }
    assert result.paths() == ["router_settings.fallbacks[0].a[1]"]
    assert result.paths("Carried over") == ["litellm_settings.context_window_fallbacks"]


def test_models_that_fall_back_on_each_other_get_each_others_targets(imported):
    result = imported(
        proxy(
            deployment("a", "openai/a"),
            deployment("b", "groq/b", guardrails=["pii"]),
            router_settings={"fallbacks": [{"a": ["b"]}, {"b": ["a"]}]},
            guardrails=[guardrail("pii")],
        )
    )
    assert result["models"] == {
        "a": {"targets": ["openai", {"backend": "groq", "model": "b", "priority": 1}], "guardrails": ["pii"]},
        "b": {"targets": ["groq", {"backend": "openai", "model": "a", "priority": 1}], "guardrails": ["pii"]},
    }
    assert "cannot form a cycle" in result.report


def test_aliases(imported):
    aliases = {"x": "a", "y": {"model": "a", "hidden": True}, "fast": "groq/llama", "a": "x", "z": "gone"}
    result = imported(
        proxy(deployment("a"), deployment("groq/*", "groq/*"), router_settings={"model_group_alias": aliases})
    )
    assert result["models"]["a"]["aliases"] == ["x", "y"]
    assert result["models"]["groq/llama"] == {
        "aliases": ["fast"],
        "targets": [{"backend": "groq", "model": "llama"}],
    }
    assert result.paths() == [f"router_settings.model_group_alias.{name}" for name in ("y.hidden", "a", "z")]


@pytest.mark.parametrize(
    ("name", "model", "sent"),
    [("x/*", "openai/gpt-*", "gpt-*"), ("x/*", "openai/gpt-5", "gpt-5"), ("x/*:y:*", "openai/z*:y:*", "z*")],
)
def test_wildcards(imported, name, model, sent):
    assert imported(proxy(deployment(name, model)))["models"][name]["targets"][0]["model"] == sent


def test_token_prices_are_exact_and_by_the_million(imported):
    info = {"cache_read_input_token_cost": 7e-8, "max_input_tokens": 8192, "max_output_tokens": 512}
    result = imported(proxy(deployment("m", info=info, input_cost_per_token=1.5e-7, output_cost_per_token=0)))
    target = only_target(result)
    assert target["price"] == {"input": 0.15, "output": 0, "cached_input": 0.07}
    assert (target["context_window"], target["max_output_tokens"]) == (8192, 512)


@pytest.mark.parametrize(
    ("model", "mode", "cost", "price"),
    [
        ("jina_ai/x", "rerank", {"input_cost_per_query": 0.002}, {"per_request": 0.002}),
        ("azure/x", "image_generation", {"output_cost_per_image": 0.04}, {"per_image": 0.04}),
        (
            "dall-e-3",
            None,
            {"input_cost_per_token": 0, "output_cost_per_image": 1},
            {"input": 0, "per_image": 1},
        ),
        ("whisper-1", None, {"input_cost_per_second": 0.0001}, {"per_minute": 0.006}),
        ("tts-1", None, {"input_cost_per_character": 1.5e-5}, {"per_million_characters": 15}),
        ("gpt-5", None, {"input_cost_per_second": 0.0001}, None),
        ("gpt-5", None, {"output_cost_per_token": 1e-6}, None),
    ],
)
def test_other_prices_apply_to_their_kind_of_model(imported, model, mode, cost, price):
    result = imported(proxy(deployment("m", model, {"mode": mode}, **cost)))
    assert only_target(result).get("price") == price
    assert result.paths() == ([] if price else [f"model_list[0].litellm_params.{name}" for name in cost])


def test_parameters_keep_their_types_and_go_only_where_they_are_understood(imported):
    result = imported("""
        model_list:
          - model_name: a
            litellm_params:
              model: hosted_vllm/a
              max_tokens: 1_000
              stop: ["no", "1e3"]
              extra_body: {chat_template_kwargs: {enable_thinking: no}, n: 2}
              additional_drop_params: [user, "tools[*].strict"]
          - model_name: b
            litellm_params: {model: gemini/b, temperature: 0.2}
          - model_name: serves-responses-too
            litellm_params: {model: openai/gpt-5, max_tokens: 100}
    """)
    assert result["models"]["a"]["targets"][0]["body"] == {
        "defaults": {
            "max_tokens": 1000,
            "stop": ["no", "1e3"],
            "chat_template_kwargs": {"enable_thinking": False},
        },
        "remove": ["user"],
    }
    assert [path.rpartition("params.")[2] for path in result.paths()] == [
        "extra_body.n",
        "additional_drop_params[1]",
        "temperature",
        "max_tokens",
    ]


@pytest.mark.parametrize(
    ("sections", "url"),
    [
        ({"router_settings": {"redis_host": "r", "redis_password": "p@s/s"}}, "redis://:p%40s%2Fs@r:6379/0"),
        ({"router_settings": {"redis_url": "os.environ/REDIS_URL"}}, "${REDIS_URL}"),
        ({"general_settings": {"coordination_redis": {"host": "r", "ssl": True}}}, "rediss://r:6379/0"),
        (
            {
                "litellm_settings": {
                    "cache_params": {"type": "redis", "host": "os.environ/H", "port": 1, "db": 2}
                }
            },
            "redis://${H}:1/2",
        ),
    ],
)
def test_redis_becomes_the_store(imported, sections, url):
    result = imported(proxy(deployment("m"), **sections))
    assert (result["store"], result.paths()) == ({"url": url}, [])


@pytest.mark.parametrize(
    ("params", "has_store"),
    [({}, True), ({"type": "redis"}, True), ({"type": "s3"}, False), ({"sentinel_nodes": [["r", 1]]}, False)],
)
def test_a_redis_that_only_the_environment_names_becomes_a_variable(imported, params, has_store):
    result = imported(proxy(deployment("m"), litellm_settings={"cache": True, "cache_params": params}))
    assert ('store:\n  url: "${REDIS_URL}"' in result.text) == has_store
    assert ("Set REDIS_URL" in result.report) == has_store


def test_the_master_key_manages_a_database_of_the_gateways_own(imported):
    general = {"master_key": "sk-1234", "database_url": "postgresql://u:hunter2@db/litellm"}
    result = imported(proxy(deployment("m"), general_settings=general))
    assert result["keys"] == {"master": {"key": "sk-1234", "admin": True, "manage": True}}
    assert result["database"] == "${GATEWAY_DATABASE_URL:-gateway.db}"
    assert "keys, teams and spend are not copied" in result.report
    assert "hunter2" not in result.text + result.report


def test_guardrails_cover_the_models_that_they_did(imported):
    route = "http://guard:9000/beta/litellm_basic_guardrail_api"
    result = imported(
        proxy(
            deployment("a", guardrails=["out", "presidio"]),
            deployment("b"),
            guardrails=[
                guardrail(
                    "pii", ["post_call", "during_call"], default_on=True, api_key="os.environ/K", timeout=5
                ),
                guardrail("out", "post_call", api_base=route, unreachable_fallback="fail_open"),
                guardrail("presidio", guardrail="presidio"),
                guardrail("log", "logging_only"),
            ],
        )
    )
    assert result["guardrails"] == {
        "pii": {
            "url": "http://guard:9000",
            "api_key": "${K}",
            "check": ["request", "response"],
            "timeout": "5s",
        },
        "out": {"url": route, "check": ["response"], "on_failure": "allow"},
    }
    assert [model["guardrails"] for model in result["models"].values()] == [["pii", "out"], ["pii"]]
    assert result.paths() == ["model_list[0].litellm_params.guardrails[1]", "guardrails[2]", "guardrails[3]"]
