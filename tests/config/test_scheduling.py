import pytest

GPU = "backends: {gpu: {type: vllm, url: 'http://10.0.0.1:8000', %s}}"


@pytest.mark.parametrize(
    ("settings", "drain"),
    [
        ("drain: TRUE", True),
        ("drain: no", False),
        ("drain: []", []),
        ("drain: [10.0.0.1]", ["10.0.0.1"]),
        ("discover: dns, drain: [10.0.0.7, '[FD00:0::1]']", ["10.0.0.7", "fd00::1"]),
    ],
)
def test_drain_takes_a_flag_or_addresses(load, settings, drain):
    assert load(GPU % settings).backends["gpu"].drain == drain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GPU % "drain: 10.0.0.1", "backends.gpu.drain: must be true, false or a list of IP addresses"),
        (GPU % "discover: dns, drain: ['10.0.0.7:8000']", "without ports"),
        (GPU % "drain: [10.0.0.7]", "without `discover` the backend is one replica"),
        (GPU % "max_concurrent: 0", "backends.gpu.max_concurrent: must be"),
        (GPU % "limits: {concurrent: 2}", "backends.gpu.limits.concurrent: unknown setting"),
        (GPU % "kv_events: {port: 0}", "backends.gpu.kv_events.port: must be"),
        (
            "backends: {gpu: {type: openai, kv_events: {port: 5557}}}",
            "applies only to the types vllm and sglang",
        ),
        (
            "models: {m: {targets: [gpu], queue: {max_wait: soon}}}",
            "models.m.queue.max_wait: must be a duration",
        ),
        ("keys: {k: {key: secret, weight: 0}}", "keys.k.weight: must be"),
    ],
)
def test_mistakes_are_named(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("limit", ["max_concurrent: 4", "limits: {tokens_per_minute: 1000}"])
def test_several_workers_need_a_store_for_a_backends_limits(load, refusal, limit):
    assert "with several workers, it needs a `store`" in refusal(GPU % limit, workers=2)
    assert load(GPU % limit + "\nstore: {url: 'redis://valkey'}", workers=2)
