global:
  scrape_interval: 15s

scrape_configs:
  - job_name: rcrl
    authorization:
      credentials_file: /state/token
    static_configs:
      # The second is down unless the `replicas` profile is on.
      - targets: ["service:8000", "replica:8000"]
