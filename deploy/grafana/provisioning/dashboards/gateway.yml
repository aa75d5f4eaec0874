apiVersion: 1
providers:
  - name: Token Gateway
    type: file
    options:
      path: /var/lib/grafana/dashboards # Mount dashboard.json in this folder.
