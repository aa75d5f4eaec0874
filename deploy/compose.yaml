# The gateway with shared limits, a ledger, dashboards and traces. It needs no GPU and no provider's key.
#   export GATEWAY_KEY=sk-$(openssl rand -hex 24) GRAFANA_PASSWORD=$(openssl rand -hex 12)
#   docker compose -f deploy/compose.yaml up --build
name: token-gateway

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *service
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GATEWAY_KEY: ${GATEWAY_KEY:?choose the key that clients will send}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://phoenix:6006
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      # A folder, since a mounted file goes stale when an editor replaces it.
      - ./compose:/etc/gateway:ro
      - gateway-cache:/var/cache/gateway
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 40s # server.drain, and 10 s to exit
    depends_on:
      valkey: {condition: service_healthy}
      postgres: {condition: service_healthy}
      phoenix: {condition: service_started}
    networks: [default, database]

  postgres:
    <<: *service
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: gateway
      POSTGRES_HOST_AUTH_METHOD: trust # Only the gateway is on its network.
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gateway]
      interval: 5s

  valkey:
    <<: *service
    image: valkey/valkey:8.1-alpine
    command: [valkey-server, --appendonly, "yes"] # Budgets outlive a restart.
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose the password of the Grafana user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboard.json:/var/lib/grafana/dashboards/dashboard.json:ro
      - grafana:/var/lib/grafana

  phoenix:
    <<: *service
    image: arizephoenix/phoenix:version-20.26.1
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
      PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false"
      PHOENIX_DISABLE_AGENT_ASSISTANT: "true"
      FASTMCP_CHECK_FOR_UPDATES: "off"
    ports: ["127.0.0.1:6006:6006"]
    volumes: ["phoenix:/data"]

networks:
  database: {internal: true}

volumes:
  gateway-cache:
  postgres:
  valkey:
  prometheus:
  grafana:
  phoenix:
