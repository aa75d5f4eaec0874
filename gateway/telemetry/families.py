"""The metrics that the gateway exposes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()


_GEN_AI = (
    "gen_ai_operation_name",
    "gen_ai_provider_name",
    "backend",
    "gen_ai_original_model",
    "gen_ai_request_model",
    "gen_ai_response_model",
)

TOKEN_USAGE = Family(
    "gen_ai_client_token_usage",
    "histogram",
    "Tokens per request. Input includes both cache types, and output includes reasoning.",
    (*_GEN_AI, "gen_ai_token_type"),
    tuple(4.0**power for power in range(14)),
)
DURATION = Family(
    "gen_ai_server_request_duration_seconds",
    "histogram",
    "Time from a request's arrival to its last byte.",
    (*_GEN_AI, "error_type"),
    tuple(0.01 * 2**power for power in range(14)),
)
FIRST_TOKEN = Family(
    "gen_ai_server_time_to_first_token_seconds",
    "histogram",
    "Time from a streamed request's arrival to its first content.",
    _GEN_AI,
    (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0),
)
PER_TOKEN = Family(
    "gen_ai_server_time_per_output_token_seconds",
    "histogram",
    "Mean time between a stream's output tokens, after the first.",
    _GEN_AI,
    (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5),
)
REQUESTS = Family(
    "gateway_requests_total",
    "counter",
    "Finished requests. Status 499 means that the client left.",
    ("operation", "model", "backend", "status"),
)
ATTEMPTS = Family("gateway_attempts_total", "counter", "Calls to backends.", ("backend", "outcome"))
KEY_TOKENS = Family(
    "gateway_key_tokens_total", "counter", "Tokens consumed, by the key's name.", ("key", "model", "type")
)
ESTIMATED_TOKENS = Family(
    "gateway_key_estimated_tokens_total",
    "counter",
    "The part of gateway_key_tokens_total that comes from estimated usage.",
    KEY_TOKENS.labels,
)
COST = Family(
    "gateway_cost_usd_total", "counter", "Cost at the configured or listed prices.", ("key", "model")
)
TEAM_TOKENS = Family(
    "gateway_team_tokens_total",
    "counter",
    "Tokens consumed by a team's keys and users.",
    ("team", "model", "type"),
)
TEAM_COST = Family("gateway_team_cost_usd_total", "counter", "A team's cost.", ("team", "model"))
UNPRICED = Family(
    "gateway_unpriced_requests_total",
    "counter",
    "Requests whose tokens have no price, and so no cost.",
    COST.labels,
)
REPAIRS = Family(
    "gateway_request_repairs_total",
    "counter",
    "Requests that were changed because the model had refused them, or an earlier one like them.",
    ("backend", "repair"),
)
GUARDRAIL_CHECKS = Family(
    "gateway_guardrail_checks_total",
    "counter",
    "Checks by guardrails. The result is passed, rewritten, blocked or failed.",
    ("guardrail", "side", "result"),
)
COUNT_CHECKS = Family(
    "gateway_token_count_checks_total",
    "counter",
    "The gateway's prompt counts, compared with the usage that the backend reported.",
    ("model", "backend", "result"),
)
CACHE_MISS_TOKENS = Family(
    "gateway_cache_miss_tokens_total",
    "counter",
    "Tokens of a conversation's earlier prompt that could not be reused from a prefix cache.",
    ("model", "key", "reason"),
)
QUEUE_DEPTH = Family(
    "gateway_queue_depth", "gauge", "Requests that wait for a replica.", ("model", "priority")
)
QUEUE_WAIT = Family(
    "gateway_queue_wait_seconds",
    "histogram",
    "Time in the queue, of the requests that had to wait.",
    QUEUE_DEPTH.labels,
    (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0),
)
SPANS_DROPPED = Family("gateway_spans_dropped_total", "counter", "Spans that no collector got.", ("reason",))
IN_FLIGHT = Family("gateway_requests_in_flight", "gauge", "Open calls to a backend.", ("backend",))
BACKEND_UP = Family("gateway_backend_up", "gauge", "1 while a backend is healthy, else 0.", ("backend",))
LOOP_LAG = Family("gateway_event_loop_lag_seconds", "gauge", "The longest recent stall of any worker.")
RELOAD_SUCCESSFUL = Family(
    "gateway_config_last_reload_successful", "gauge", "0 if the last reload failed in any worker, else 1."
)
DATABASE_UP = Family(
    "gateway_database_up", "gauge", "0 if any worker cannot read or write the database, else 1."
)
LEDGER_ROWS_DROPPED = Family(
    "gateway_ledger_rows_dropped_total",
    "counter",
    "Requests that the ledger lost while the database was unavailable.",
)

FAMILIES = (
    *(TOKEN_USAGE, DURATION, FIRST_TOKEN, PER_TOKEN),
    *(REQUESTS, ATTEMPTS, KEY_TOKENS, ESTIMATED_TOKENS, COST, COUNT_CHECKS, SPANS_DROPPED),
    *(UNPRICED, REPAIRS, GUARDRAIL_CHECKS, CACHE_MISS_TOKENS, QUEUE_DEPTH, QUEUE_WAIT),
    *(IN_FLIGHT, BACKEND_UP, LOOP_LAG, RELOAD_SUCCESSFUL),
    *(TEAM_TOKENS, TEAM_COST, DATABASE_UP, LEDGER_ROWS_DROPPED),
)

TOTALS = "totals"
"""An internal series for each model and backend, which the status page reads."""
TOTAL_FIELDS = (
    *("requests", "errors", "input_tokens", "output_tokens", "cost_usd"),
    *("unpriced_requests", "first_tokens", "first_token_seconds"),
)

SIZES = {family.name: len(family.bounds) + 2 for family in FAMILIES if family.bounds} | {
    TOTALS: len(TOTAL_FIELDS)
}
"""The series that have more than one value. A histogram has one for each bound, for +Inf and for the sum."""
