apiVersion: 1
providers:
  - name: hongbao
    type: file
    options:
      path: /etc/grafana/dashboards
