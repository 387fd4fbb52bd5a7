global:
  scrape_interval: 5s

scrape_configs:
  - job_name: snoek
    authorization:
      credentials_file: /tmp/snoek-key
    # By name, so that replicas which were not started do not count as down.
    dns_sd_configs:
      - names: [snoek, replica-1, replica-2]
        type: A
        port: 8000
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: instance
