# Scrapes the admin listener of each node. It takes no key, so keep it on a private network.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: hongbao
    static_configs:
      - targets: ["127.0.0.1:8081"]
