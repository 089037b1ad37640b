# A whole Prometheus config. To join an existing one, copy both keys' entries into it.
rule_files:
  - lbd.rules.yml

scrape_configs:
  # The rules find lbd by this name.
  - job_name: lbd
    scrape_interval: 15s
    scrape_timeout: 10s
    static_configs:
      # Each node's node.metrics, never the address that moves between them. lbd's
      # default is loopback, which only a Prometheus on the same node can reach.
      - targets: ["127.0.0.1:9180"]
        # The rules add up the nodes whose labels are the same. Give each set of nodes
        # that has backends of its own an entry of its own, with a label such as:
        # labels: {cluster: production}
