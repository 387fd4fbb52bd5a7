apiVersion: 1
providers:
  - name: snoek
    type: file
    options:
      path: /etc/grafana/dashboards
