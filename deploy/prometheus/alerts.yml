# The thresholds are starting points. Test changes with `promtool test rules alerts_test.yml`.
groups:
  - name: token-gateway
    rules:
      - alert: GatewayAbsent
        expr: absent(gateway_event_loop_lag_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway is being scraped.

      - alert: GatewayErrorRate
        expr: |
          sum by (model) (rate(gateway_requests_total{status=~"5.."}[5m]))
            / sum by (model) (rate(gateway_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests for {{ $labels.model }} fail with a 5xx."

      # A key's own limit refuses a request before its model is known, so those are a share of all requests.
      - alert: GatewayRateLimited
        expr: |
          sum by (model) (rate(gateway_requests_total{status="429", model!=""}[5m]))
            / sum by (model) (rate(gateway_requests_total[5m])) > 0.2
          or sum(rate(gateway_requests_total{status="429", model=""}[5m]))
            / sum(rate(gateway_requests_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests for {{ or $labels.model `all models` }} meet a limit."

      - alert: GatewayBackendDown
        expr: min by (backend) (gateway_backend_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The backend {{ $labels.backend }} is ejected.

      - alert: GatewaySlowFirstToken
        expr: |
          histogram_quantile(0.95,
            sum by (backend, le) (rate(gen_ai_server_time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One stream in twenty from {{ $labels.backend }} waits over 5 s for its first token.

      - alert: GatewayLongQueue
        expr: |
          (
            sum by (model, priority) (rate(gateway_queue_wait_seconds_count[5m]))
              - sum by (model, priority) (rate(gateway_queue_wait_seconds_bucket{le="5.0"}[5m]))
          ) / on (model) group_left sum by (model) (rate(gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of requests for {{ $labels.model }} wait over 5 s
            at priority {{ $labels.priority }}. It needs more replicas or quota.

      - alert: GatewayCacheMisses
        expr: |
          (sum by (model, key, reason) (rate(gateway_cache_miss_tokens_total[15m])) > 100)
            / on (model, key) group_left sum by (model, key) (rate(gateway_key_tokens_total{type="input"}[15m]))
            > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the input of {{ $labels.key }} on {{ $labels.model }}
            is prefilled again ({{ $labels.reason }}).

      - alert: GatewayTokenCountMismatch
        expr: |
          sum by (model, backend) (rate(gateway_token_count_checks_total{result="mismatch"}[15m]))
            / sum by (model, backend) (rate(gateway_token_count_checks_total[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Counts for {{ $labels.model }} differ from the usage of {{ $labels.backend }}. Run `gateway check`.

      - alert: GatewaySpendSurge
        expr: |
          sum by (key) (increase(gateway_cost_usd_total[1h])) > 10
            unless sum by (key) (rate(gateway_cost_usd_total[1h]))
              <= 5 * sum by (key) (rate(gateway_cost_usd_total[1d] offset 1h))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The key {{ $labels.key }} spent over $10 in an hour, and over five times its usual rate.

      - alert: GatewayTeamSpendSurge
        expr: |
          sum by (team) (increase(gateway_team_cost_usd_total[1h])) > 50
            unless sum by (team) (rate(gateway_team_cost_usd_total[1h]))
              <= 5 * sum by (team) (rate(gateway_team_cost_usd_total[1d] offset 1h))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The team {{ $labels.team }} spent over $50 in an hour, and over five times its usual rate.

      - alert: GatewayEventLoopLag
        expr: gateway_event_loop_lag_seconds > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway at {{ $labels.instance }} keeps stalling. It may need more workers or CPU.

      - alert: GatewaySpansDropped
        expr: sum by (reason) (rate(gateway_spans_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spans are not reaching the collector ({{ $labels.reason }}).

      - alert: GatewayReloadFailed
        expr: gateway_config_last_reload_successful == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} could not reload, and still uses its old keys and settings.

      - alert: GatewayDatabaseDown
        expr: gateway_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} cannot use its database, so no key can be revoked.

      - alert: GatewayLedgerRowsDropped
        expr: increase(gateway_ledger_rows_dropped_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} has dropped ledger rows, so reports of spend are too low.
