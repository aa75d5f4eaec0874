global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each address of the name is one replica. 9090 is its server.admin_port, which needs no key.
  - job_name: gateway
    dns_sd_configs:
      - names: [gateway]
        type: A
        port: 9090
        refresh_interval: 15s
