# Each case has series that must fire its alert, beside healthy ones that must not.
rule_files: [alerts.yml]

tests:
  - name: GatewayAbsent
    interval: 1m
    input_series:
      - series: gateway_event_loop_lag_seconds
        values: 0x5 stale
    alert_rule_test:
      - {eval_time: 7m, alertname: GatewayAbsent}
      - eval_time: 10m
        alertname: GatewayAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gateway is being scraped.

  - name: GatewayErrorRate
    interval: 1m
    input_series:
      - series: gateway_requests_total{model="bad",status="200"}
        values: 0+90x20
      - series: gateway_requests_total{model="bad",status="502"}
        values: 0+10x20
      - series: gateway_requests_total{model="good",status="200"}
        values: 0+60x20
      - series: gateway_requests_total{model="good",status="400"}
        values: 0+39x20
      - series: gateway_requests_total{model="good",status="502"}
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: GatewayErrorRate}
      - eval_time: 10m
        alertname: GatewayErrorRate
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations:
              summary: 10% of requests for bad fail with a 5xx.

  - name: GatewayRateLimited
    interval: 1m
    input_series:
      - series: gateway_requests_total{model="bad",status="200"}
        values: 0+50x30
      - series: gateway_requests_total{model="bad",status="429"}
        values: 0+50x30
      - series: gateway_requests_total{model="good",status="200"}
        values: 0+90x30
      - series: gateway_requests_total{model="good",status="429"}
        values: 0+10x30
      # Refusals without a model: a few at first, and then half of all requests.
      - series: gateway_requests_total{status="429"}
        values: 0+1x30 230+200x30
      - series: gateway_requests_total{model="later",status="200"}
        values: 0x30 200+200x30
    alert_rule_test:
      - {eval_time: 10m, alertname: GatewayRateLimited}
      - eval_time: 20m
        alertname: GatewayRateLimited
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: 50% of requests for bad meet a limit.
      - eval_time: 55m
        alertname: GatewayRateLimited
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 50% of requests for all models meet a limit.

  - name: GatewayBackendDown
    interval: 1m
    input_series:
      - series: gateway_backend_up{backend="bad",instance="a"}
        values: 1 0x10
      - series: gateway_backend_up{backend="bad",instance="b"}
        values: 1x11
      - series: gateway_backend_up{backend="good",instance="a"}
        values: 1 1 1 1 1 0 1
    alert_rule_test:
      - {eval_time: 2m, alertname: GatewayBackendDown}
      - eval_time: 5m
        alertname: GatewayBackendDown
        exp_alerts:
          - exp_labels: {severity: warning, backend: bad}
            exp_annotations:
              summary: The backend bad is ejected.

  - name: GatewaySlowFirstToken
    interval: 1m
    input_series:
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="bad",le="5.0"}
        values: 0+80x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="bad",le="10.0"}
        values: 0+100x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="bad",le="+Inf"}
        values: 0+100x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="good",le="5.0"}
        values: 0+99x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="good",le="10.0"}
        values: 0+100x20
      - series: gen_ai_server_time_to_first_token_seconds_bucket{backend="good",le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - {eval_time: 5m, alertname: GatewaySlowFirstToken}
      - eval_time: 15m
        alertname: GatewaySlowFirstToken
        exp_alerts:
          - exp_labels: {severity: warning, backend: bad}
            exp_annotations:
              summary: One stream in twenty from bad waits over 5 s for its first token.

  - name: GatewayLongQueue
    interval: 1m
    input_series:
      - series: gateway_requests_total{model="bad"}
        values: 0+100x20
      - series: gateway_queue_wait_seconds_count{model="bad",priority="0"}
        values: 0+50x20
      - series: gateway_queue_wait_seconds_bucket{model="bad",priority="0",le="5.0"}
        values: 0+30x20
      - series: gateway_requests_total{model="short-waits"}
        values: 0+100x20
      - series: gateway_queue_wait_seconds_count{model="short-waits",priority="0"}
        values: 0+100x20
      - series: gateway_queue_wait_seconds_bucket{model="short-waits",priority="0",le="5.0"}
        values: 0+100x20
      - series: gateway_requests_total{model="rare-waits"}
        values: 0+100x20
      - series: gateway_queue_wait_seconds_count{model="rare-waits",priority="0"}
        values: 0+1x20
      - series: gateway_queue_wait_seconds_bucket{model="rare-waits",priority="0",le="5.0"}
        values: 0+0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: GatewayLongQueue}
      - eval_time: 15m
        alertname: GatewayLongQueue
        exp_alerts:
          - exp_labels: {severity: warning, model: bad, priority: "0"}
            exp_annotations:
              summary: 20% of requests for bad wait over 5 s at priority 0. It needs more replicas or quota.

  - name: GatewayCacheMisses
    interval: 1m
    input_series:
      - series: gateway_cache_miss_tokens_total{model="m",key="bad",reason="prompt_changed"}
        values: 0+30000x45
      - series: gateway_key_tokens_total{model="m",key="bad",type="input"}
        values: 0+60000x45
      - series: gateway_cache_miss_tokens_total{model="m",key="good",reason="prompt_changed"}
        values: 0+30000x45
      - series: gateway_key_tokens_total{model="m",key="good",type="input"}
        values: 0+600000x45
      - series: gateway_cache_miss_tokens_total{model="m",key="small",reason="prompt_changed"}
        values: 0+600x45
      - series: gateway_key_tokens_total{model="m",key="small",type="input"}
        values: 0+600x45
    alert_rule_test:
      - {eval_time: 20m, alertname: GatewayCacheMisses}
      - eval_time: 40m
        alertname: GatewayCacheMisses
        exp_alerts:
          - exp_labels: {severity: warning, model: m, key: bad, reason: prompt_changed}
            exp_annotations:
              summary: 50% of the input of bad on m is prefilled again (prompt_changed).

  - name: GatewayTokenCountMismatch
    interval: 1m
    input_series:
      - series: gateway_token_count_checks_total{model="m",backend="bad",result="match"}
        values: 0+95x30
      - series: gateway_token_count_checks_total{model="m",backend="bad",result="mismatch"}
        values: 0+5x30
      - series: gateway_token_count_checks_total{model="m",backend="good",result="match"}
        values: 0+100x30
      - series: gateway_token_count_checks_total{model="m",backend="good",result="mismatch"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: GatewayTokenCountMismatch}
      - eval_time: 20m
        alertname: GatewayTokenCountMismatch
        exp_alerts:
          - exp_labels: {severity: warning, model: m, backend: bad}
            exp_annotations:
              summary: Counts for m differ from the usage of bad. Run `gateway check`.

  - name: GatewaySpendSurge
    interval: 1m
    input_series:
      - series: gateway_cost_usd_total{key="surging"}
        values: 0+0.01x1500 16+1x60
      - series: gateway_cost_usd_total{key="steady"}
        values: 0+1x1560
      - series: gateway_cost_usd_total{key="small"}
        values: 0x1500 0+0.1x60
    alert_rule_test:
      - {eval_time: 25h, alertname: GatewaySpendSurge}
      - eval_time: 26h
        alertname: GatewaySpendSurge
        exp_alerts:
          - exp_labels: {severity: warning, key: surging}
            exp_annotations:
              summary: The key surging spent over $10 in an hour, and over five times its usual rate.

  - name: GatewayTeamSpendSurge
    interval: 1m
    input_series:
      - series: gateway_team_cost_usd_total{team="surging"}
        values: 0+0.1x1500 152+2x60
      - series: gateway_team_cost_usd_total{team="steady"}
        values: 0+2x1560
      - series: gateway_team_cost_usd_total{team="small"}
        values: 0x1500 0+0.5x60
    alert_rule_test:
      - {eval_time: 25h, alertname: GatewayTeamSpendSurge}
      - eval_time: 26h
        alertname: GatewayTeamSpendSurge
        exp_alerts:
          - exp_labels: {severity: warning, team: surging}
            exp_annotations:
              summary: The team surging spent over $50 in an hour, and over five times its usual rate.

  - name: GatewayEventLoopLag
    interval: 1m
    input_series:
      - series: gateway_event_loop_lag_seconds{instance="bad"}
        values: 0.5x10
      - series: gateway_event_loop_lag_seconds{instance="good"}
        values: 0.01x5 2 2
    alert_rule_test:
      - {eval_time: 3m, alertname: GatewayEventLoopLag}
      - eval_time: 7m
        alertname: GatewayEventLoopLag
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The gateway at bad keeps stalling. It may need more workers or CPU.

  - name: GatewaySpansDropped
    interval: 1m
    input_series:
      - series: gateway_spans_dropped_total{reason="export_failed"}
        values: 0+5x20
      - series: gateway_spans_dropped_total{reason="queue_full"}
        values: 7x20
    alert_rule_test:
      - {eval_time: 5m, alertname: GatewaySpansDropped}
      - eval_time: 15m
        alertname: GatewaySpansDropped
        exp_alerts:
          - exp_labels: {severity: warning, reason: export_failed}
            exp_annotations:
              summary: Spans are not reaching the collector (export_failed).

  - name: GatewayReloadFailed
    interval: 1m
    input_series:
      - series: gateway_config_last_reload_successful{instance="bad"}
        values: 1 0x10
      - series: gateway_config_last_reload_successful{instance="mended"}
        values: 1 0 0 1x8
    alert_rule_test:
      - {eval_time: 2m, alertname: GatewayReloadFailed}
      - eval_time: 5m
        alertname: GatewayReloadFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The gateway at bad could not reload, and still uses its old keys and settings.

  - name: GatewayDatabaseDown
    interval: 1m
    input_series:
      - series: gateway_database_up{instance="bad"}
        values: 1 0x10
      - series: gateway_database_up{instance="restarted"}
        values: 1 0 1x8
    alert_rule_test:
      - {eval_time: 1m, alertname: GatewayDatabaseDown}
      - eval_time: 3m
        alertname: GatewayDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The gateway at bad cannot use its database, so no key can be revoked.

  - name: GatewayLedgerRowsDropped
    interval: 1m
    input_series:
      - series: gateway_ledger_rows_dropped_total{instance="bad"}
        values: 0 0 0 7x20
      - series: gateway_ledger_rows_dropped_total{instance="good"}
        values: 0x20
    alert_rule_test:
      - eval_time: 4m
        alertname: GatewayLedgerRowsDropped
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The gateway at bad has dropped ledger rows, so reports of spend are too low.
      - {eval_time: 20m, alertname: GatewayLedgerRowsDropped}
