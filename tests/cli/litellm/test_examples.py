"""Whole files: LiteLLM's own examples, generated ones, and one that serves requests."""

from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.cli.litellm.providers import PROVIDERS
from tests.support.litellm import deployment, example_files, guardrail, proxy
from tests.support.openai_backend import fails, says

CAUSES = {
    "example_config_yaml/langfuse_config.yaml": ":2: model_list[0].litellm_params: is required.",
    "guardrails/guardrail_hooks/ibm_guardrails/example_config.yaml": "has no `model_list`",
}


def test_litellms_examples_import_or_name_the_cause(imported):
    files = example_files()
    assert len(files) == 30
    for name, path in files.items():
        result = imported(path, status=2 if name in CAUSES else 0)
        assert CAUSES.get(name, "Imported") in result.report


async def test_an_imported_file_serves_its_aliases_fallbacks_and_wildcards(imported, backend, gateway):
    broken, spare = await backend(fails(500, "down")), await backend(says())
    result = imported(
        proxy(
            deployment("chat", "openai/big", api_base=f"{broken.url}/v1", api_key="sk-broken"),
            deployment(
                "spare/*", "openai/*", api_base=f"{spare.url}/v1", api_key="sk-spare", temperature=0.5
            ),
            router_settings={
                "num_retries": 0,
                "fallbacks": [{"chat": ["spare/small"]}],
                "model_group_alias": {"gpt-4o": "chat"},
            },
            general_settings={"master_key": "sk-master-0123456789"},
        )
    )
    running = await gateway(result.text)

    assert (await running.chat("sk-wrong", model="chat")).status == 401
    for model in "gpt-4o", "spare/other":
        assert (await running.chat("sk-master-0123456789", model=model)).status == 200
    assert [call.json["model"] for call in broken.requests] == ["big"]
    sent = [
        (call.json["model"], call.json["temperature"], call.headers["authorization"])
        for call in spare.requests
    ]
    assert sent == [("small", 0.5, "Bearer sk-spare"), ("other", 0.5, "Bearer sk-spare")]


SECRET = "sk-s3cret"
names = st.sampled_from(["a", "b", "c", "a/*", "a/b", "a/", "*", "*x*", "no", "3.10", "é: #", "<<", "${A}"])
secrets = st.sampled_from([SECRET, f"{SECRET}${{x", f"{SECRET}: #@/", "os.environ/KEY", "", None])
amounts = st.sampled_from([1, 2, 60, 10**12, "os.environ/AMOUNT", None])
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["1e3", "oN", "0o7"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text("ab -", max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)
params = st.fixed_dictionaries(
    {"model": st.builds("{}/{}".format, st.sampled_from([*PROVIDERS]), names | st.just("claude"))},
    optional={
        **dict.fromkeys(("rpm", "tpm", "order", "max_parallel_requests"), amounts),
        **dict.fromkeys(("weight", "num_retries", "input_cost_per_token"), st.integers(0, 3)),
        **dict.fromkeys(("api_key", "aws_secret_access_key"), secrets),
        "api_base": st.sampled_from(["http://h", "https://h/v1/", "http://[::1]:1/x", "os.environ/API_BASE"]),
        "timeout": st.floats(0.001, 10**6),
        "extra_body": st.dictionaries(st.sampled_from(["n", "x", "y"]), json_values),
        "extra_headers": st.dictionaries(st.sampled_from(["X-A", "x-a", "Host"]), secrets),
        "guardrails": st.lists(names, max_size=2),
    },
)
rules = st.lists(st.dictionaries(names, st.lists(names, max_size=3), min_size=1), max_size=3)
routers = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("fallbacks", "context_window_fallbacks"), rules),
        "default_fallbacks": st.lists(names, max_size=2),
        "model_group_alias": st.dictionaries(st.sampled_from(["a", "d", "e", "a/c", "f*"]), names),
        "redis_host": st.sampled_from(["redis", "::1", "os.environ/HOST"]),
        "redis_password": secrets,
    },
)


@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(
    entries=st.lists(st.fixed_dictionaries({"model_name": names, "litellm_params": params}), max_size=5),
    router=routers,
    guardrails=st.lists(st.builds(guardrail, names, default_on=st.booleans(), api_key=secrets), max_size=2),
    master_key=secrets,
)
def test_any_file_passes_the_check_and_lists_what_is_unknown(
    imported, entries, router, guardrails, master_key
):
    file = proxy(
        deployment("a", invented=SECRET),
        *entries,
        router_settings=router | {"invented": {"key": SECRET}},
        guardrails=guardrails,
        general_settings={"master_key": master_key},
    )
    result = imported(file, status=None)
    assert SECRET not in result.report
    if result.status:
        assert "a key must be plain text" in result.report  # `${A}` was drawn as a key.
    else:
        assert {"model_list[0].litellm_params.invented", "router_settings.invented"} <= set(result.paths())
        assert Path("gateway.yaml").read_text().count("invented") == 0
