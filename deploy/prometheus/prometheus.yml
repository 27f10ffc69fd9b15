# For deploy/compose. docs/metrics.md says what to add to a Prometheus of your own.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: kiln
    static_configs:
      - targets: ["kilnd:9450"]
