"""Engines' metrics. vLLM's and SGLang's are written from their source. llama.cpp's are real."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends.engine_metrics import EngineLoad, read_load
from gateway.backends.llamacpp import LlamaCpp
from gateway.backends.sglang import Sglang
from gateway.backends.vllm import Vllm
from gateway.config.schema import PlainSettings
from gateway.core.errors import GatewayError
from gateway.wire.client import create_client
from tests.support import engines

VLLM = b"""\
# HELP vllm:num_requests_running Number of requests in model execution batches.
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="a \\"b\\", c}"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 4.0
vllm:num_requests_waiting{engine="0",model_name="m"} 1.0
vllm:num_requests_waiting{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 99.0
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 7.5e-01
vllm:cache_config_info{block_size="16",engine="0",kv_cache_size_tokens="None",num_gpu_blocks="1000"} 1.0
vllm:cache_config_info{block_size="16",engine="1",kv_cache_size_tokens="9000",num_gpu_blocks="1000"} 1.0
"""
SGLANG = b"""\
sglang:num_running_reqs{priority="",tp_rank="0"} 5.0\r
sglang:num_running_reqs{priority="1",tp_rank="0"} 2.0\r
sglang:num_running_reqs{priority="",tp_rank="1"} 5.0\r
sglang:num_queue_reqs{tp_rank="0"} 2.0 1767225600000\r
sglang:token_usage{tp_rank="0"} 0.5\r
sglang:max_total_num_tokens{tp_rank="0"} 160000.0\r
sglang:max_total_num_tokens{tp_rank="1"} 160000.0\r
sglang:max_total_num_tokens_swa{tp_rank="0"} 999999.0"""


def test_data_parallel_ranks_add_up_and_other_series_do_not():
    assert read_load(VLLM, Vllm.metric_names) == EngineLoad(7, 1, 0.5, 25_000, ranks=2)
    assert read_load(SGLANG, Sglang.metric_names) == EngineLoad(5, 2, 0.5, 160_000)


def test_another_engines_metrics_are_no_report():
    with pytest.raises(GatewayError, match="lack vllm:num_requests_running"):
        read_load(SGLANG, Vllm.metric_names)


@given(
    st.integers(0, len(VLLM)),
    st.integers(0, 8),
    st.sampled_from([b"", b"NaN", b"-", b"e999", b"9" * 400, b'"', b"\xff", b"{", b"\n"]),
)
def test_damaged_metrics_give_a_sane_report_or_none(position, removed, inserted):
    with contextlib.suppress(GatewayError):
        load = read_load(VLLM[:position] + inserted + VLLM[position + removed :], Vllm.metric_names)
        assert min(load.running, load.waiting, load.cache_tokens or 0) >= 0 <= (load.kv_usage or 0) <= 1


async def test_a_real_llamacpp_reports_its_load(cleanup):
    http = create_client()
    cleanup.push_async_callback(http.close)
    with engines.run_llamacpp("--metrics") as url:
        settings = PlainSettings(type="llamacpp", url=url, api_key=engines.LLAMACPP_KEY)
        assert await LlamaCpp("b", settings, http).load() == EngineLoad(0, 0)
