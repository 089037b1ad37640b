rule_files: [../lbd.rules.yml]
evaluation_interval: 1m
tests:
  - name: fires 20 minutes after a roll, and clears with a rebalance
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 30x4 45x34 33x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 30x4 45x34 33x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 30x4 0x34 24x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x4 0x1 1x53}
    alert_rule_test:
      - {alertname: LbdPoolSkewed, eval_time: 25m, exp_alerts: []}
      - {alertname: LbdPoolSkewed, eval_time: 41m, exp_alerts: []}
      - alertname: LbdPoolSkewed
        eval_time: 28m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 1.50 times its share of connections."
              description: &LbdPoolSkewed >-
                On each node, see what `lbd rebalance SERVICE --dry-run` would move, and then run it. L4 connections move only
                with --reset, which fails the requests open on them.

  - name: fires for watches
    interval: 1m
    input_series:
      - {series: 'lbd_backend_watches{instance="a", pool="p", backend="b1"}', values: 300x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_watches{instance="a", pool="p", backend="b2"}', values: 300x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_watches{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
    alert_rule_test:
      - {alertname: LbdPoolSkewed, eval_time: 9m, exp_alerts: []}
      - alertname: LbdPoolSkewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: p, measure: watches, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 1.50 times its share of watches."
              description: *LbdPoolSkewed

  - name: fires once for nodes that each have too little
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", pool="p", backend="b1"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="b", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", pool="p", backend="b2"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="b", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="b", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b3", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="c", pool="p", backend="b1"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="c", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="c", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="c", pool="p", backend="b2"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="c", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="c", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="c", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="c", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="c", pool="p", backend="b3", state="ready"}', values: 1x60}
    alert_rule_test:
      - alertname: LbdPoolSkewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 1.50 times its share of connections."
              description: *LbdPoolSkewed
    promql_expr_test:
      - expr: pool:lbd_skew:ratio
        eval_time: 5m
        exp_samples: [{labels: 'pool:lbd_skew:ratio{pool="p", measure="connections"}', value: 1.5}]

  - name: fires for one cluster, which another does not even out
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", cluster="x", pool="p", backend="b1"}', values: 90x60}
      - {series: 'lbd_backend_weight{instance="a", cluster="x", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", cluster="x", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", cluster="x", pool="p", backend="b2"}', values: 10x60}
      - {series: 'lbd_backend_weight{instance="a", cluster="x", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", cluster="x", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", cluster="z", pool="p", backend="b1"}', values: 500x60}
      - {series: 'lbd_backend_weight{instance="b", cluster="z", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", cluster="z", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", cluster="z", pool="p", backend="b2"}', values: 580x60}
      - {series: 'lbd_backend_weight{instance="b", cluster="z", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", cluster="z", pool="p", backend="b2", state="ready"}', values: 1x60}
    alert_rule_test:
      - alertname: LbdPoolSkewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, cluster: x, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 1.80 times its share of connections."
              description: *LbdPoolSkewed

  - name: fires for equal loads on unequal weights
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 100x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 100x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 3x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
    alert_rule_test:
      - alertname: LbdPoolSkewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 2.00 times its share of connections."
              description: *LbdPoolSkewed

  - name: fires although a backend flaps
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 200x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 20x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
    alert_rule_test:
      - alertname: LbdPoolSkewed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 2.73 times its share of connections."
              description: *LbdPoolSkewed

  - name: quiet when idle
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
      - expr: pool:lbd_skew:ratio
        eval_time: 5m
        exp_samples: [{labels: 'pool:lbd_skew:ratio{pool="p", measure="connections"}', value: 1}]

  - name: leaves out a backup on standby
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 900x10}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x10}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x10}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 0x10}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x10}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x10}
      - {series: 'lbd_backend_standby{instance="a", pool="p", backend="b2"}', values: 1x10}
    promql_expr_test:
      - expr: pool:lbd_skew:ratio
        eval_time: 5m
        exp_samples: [{labels: 'pool:lbd_skew:ratio{pool="p", measure="connections"}', value: 1}]

  - name: quiet when nearly idle
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 12x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
      - expr: pool:lbd_skew:ratio
        eval_time: 5m
        exp_samples: [{labels: 'pool:lbd_skew:ratio{pool="p", measure="connections"}', value: 3}]

  - name: quiet with fewer clients than backends
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet with one backend
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 500x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet for what hashing does by chance
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 62x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 46x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 42x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet for a small skew in a busy pool
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 11500x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 8500x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet when the load follows the weights
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 100x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 300x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 3x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
      - expr: pool:lbd_skew:ratio
        eval_time: 5m
        exp_samples: [{labels: 'pool:lbd_skew:ratio{pool="p", measure="connections"}', value: 1}]

  - name: quiet with a drained backend and one of weight 0
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 100x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 100x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 0x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b4"}', values: 400x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b4"}', values: 0x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b4", state="ready"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet during a slow roll
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 100x4 0x11 150x11 150x11 100x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x4 0 1x54}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 100x4 150x11 0x11 150x11 100x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x16 0 1x42}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 100x4 150x11 150x11 0x11 100x20}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x28 0 1x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet when the nodes even each other out, beside an idle standby
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 90x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 10x60}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", pool="p", backend="b1"}', values: 10x60}
      - {series: 'lbd_backend_weight{instance="b", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="b", pool="p", backend="b2"}', values: 90x60}
      - {series: 'lbd_backend_weight{instance="b", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b2", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="c", pool="p", backend="b1"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="c", pool="p", backend="b1"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="c", pool="p", backend="b1", state="ready"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="c", pool="p", backend="b2"}', values: 0x60}
      - {series: 'lbd_backend_weight{instance="c", pool="p", backend="b2"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="c", pool="p", backend="b2", state="ready"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: quiet for uneven connections whose load least-load has evened out
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 60x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b1"}', values: 80x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 40x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b2"}', values: 70x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 20x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b3"}', values: 75x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: quiet for a busy client, which no rebalance would help
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 60x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b1"}', values: 80x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 40x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b2"}', values: 70x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 20x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b3"}', values: 900x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdPoolSkewed", alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: fires under least-load for a backend with too much of both
    interval: 1m
    input_series:
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b1"}', values: 60x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b1"}', values: 120x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b1"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b2"}', values: 40x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b2"}', values: 80x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b2"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x30}
      - {series: 'lbd_backend_connections{instance="a", pool="p", backend="b3"}', values: 20x30}
      - {series: 'lbd_backend_load{instance="a", pool="p", backend="b3"}', values: 25x30}
      - {series: 'lbd_backend_weight{instance="a", pool="p", backend="b3"}', values: 1x30}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b3", state="ready"}', values: 1x30}
    alert_rule_test:
      - alertname: LbdPoolSkewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: p, measure: connections, severity: warning}
            exp_annotations:
              summary: "A backend of pool p has 1.50 times its share of connections."
              description: *LbdPoolSkewed
