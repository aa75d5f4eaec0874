"""What to use instead of a setting that is not carried over."""

from fnmatch import fnmatchcase

_ADVICE = {
    # Credentials
    "aws_access_key_id aws_secret_access_key aws_session_token aws_profile_name": (
        "Bedrock uses AWS's default credentials, such as AWS_ACCESS_KEY_ID or AWS_PROFILE in the environment."
    ),
    "aws_role_name aws_session_name aws_web_identity_token aws_external_id": (
        "Bedrock uses AWS's default credentials. Name the role in a profile, or in AWS_ROLE_ARN."
    ),
    "vertex_credentials": "Vertex AI uses Google's default credentials. Set GOOGLE_APPLICATION_CREDENTIALS.",
    "azure_ad_token tenant_id client_id client_secret enable_azure_ad_token_refresh": (
        "Without an api_key, Azure uses Entra's default credentials, such as AZURE_CLIENT_ID."
    ),
    "environment_variables": "Set the variables that the new file names in the gateway's environment.",
    "key_management_system key_management_settings": "Pass secrets in variables, or use `api_key_file`.",
    # Routing
    "routing_strategy routing_strategy_args": (
        "`balance` is weighted, least_busy, prefix or tokens. For your own engines, use tokens."
    ),
    "tags enable_tag_filtering region_name": "A target's `when` routes by header, team or key.",
    "enable_pre_call_checks optional_pre_call_checks": "Context windows and limits are always checked.",
    "allowed_fails* cooldown_time disable_cooldowns *health_check*": (
        "Backends are always probed, and ejected while they fail."
    ),
    "retry_after *retry_policy": "Retries follow the kind of failure and Retry-After, up to `attempts`.",
    "content_policy_fallbacks": "A content policy's refusal goes to the client.",
    "hidden": "An alias has no such setting.",
    # Requests
    "drop_params modify_params": "Hints that a backend lacks are dropped. Other such fields get a 400.",
    "max_tokens max_completion_tokens": (
        "Clients send their own. To lower it, set the model's `max_output_tokens` and `clamp_max_tokens`."
    ),
    "temperature top_? seed stop *_penalty reasoning_effort thinking response_format": (
        "Set it in the target's `body.defaults`, as the backend's own API names it."
    ),
    "additional_drop_params": "A target's `body.remove` drops top-level fields of the backend's own API.",
    "cache_control_injection_points": "Set `cache_prompts` on the model.",
    "cache cache_params cache_responses ttl": "There is no response cache. `store` shares limits in Redis.",
    "*startup_nodes sentinel_* service_name": "`store` takes one Redis primary, not a cluster or Sentinel.",
    "max_request_size_mb": "Set `server.max_body`.",
    # Access and spend
    "max_budget budget_duration *_budget_config": "Give a key or a team a `budget`.",
    "*max_parallel_requests": "Give a key or a team `limits.concurrent`, or a backend `max_concurrent`.",
    "access_groups": "List the `models` of a key or a team.",
    "default_team_settings": "Define `teams`.",
    "enable_jwt_auth litellm_jwtauth custom_auth": "Callers send a key, or a token of the `oidc` issuer.",
    "policies policy_attachments": "Their checks will not run. List `guardrails` on a model or a team.",
    "store_model_in_db": "Models live in the file, which is reloaded when it changes. Add the database's.",
    "base_model *cost_per_* *_token_cost*": "Give the target a `price`, if the listed one does not fit.",
    # Telemetry
    "callbacks *_callback *_callbacks otel": "/metrics is always on, and OTEL_* variables turn on spans.",
    "alerting*": "Use the Prometheus alerts in deploy/prometheus.",
    "json_logs set_verbose": "The access log is always JSON, with one line for each request.",
    "turn_off_message_logging": "Set OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS.",
    "require_auth_for_metrics_endpoint": "/metrics needs no key on `server.admin_port`.",
    # Routes
    "mcp_* search_tools sandbox_tools vector_store* *_interception_params": "The gateway runs no tools.",
    "files_settings finetune_settings assistant_settings pass_through_endpoints": (
        "The gateway has no such routes."
    ),
}
"""By the patterns of settings' names. The first match counts."""


def advice_for(name: str) -> str | None:
    for patterns, advice in _ADVICE.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return advice
    return None
