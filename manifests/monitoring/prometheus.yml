# Scrapes each node by its own address, which needs no API server and so works during an outage.
# Never scrape the VIP: it reaches only the holder.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: kubeha-lb
    static_configs:
      - targets:
          - 192.0.2.11:8404
          - 192.0.2.12:8404
          - 192.0.2.13:8404
