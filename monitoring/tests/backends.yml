rule_files: [../lbd.rules.yml]
evaluation_interval: 1m
tests:
  - name: no ready backend fires on the node that has none
    interval: 1m
    input_series:
      - {series: 'lbd_pool_required{instance="a", pool="p"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x4 0x9 1x9}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 0x60}
      - {series: 'lbd_pool_required{instance="b", pool="p"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b1", state="ready"}', values: 1x60}
    alert_rule_test:
      - {alertname: LbdNoReadyBackend, eval_time: 6m, exp_alerts: []}
      - {alertname: LbdNoReadyBackend, eval_time: 16m, exp_alerts: []}
      - alertname: LbdNoReadyBackend
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, pool: p, severity: critical}
            exp_annotations:
              summary: "Pool p has no ready backend on a."
              description: &LbdNoReadyBackend >-
                Clients are refused, or sent to backends that fail their probes. `lbd status` gives each backend's reason. If
                other nodes have ready ones, run `lbd doctor` on this one.

  - name: no ready backend fires when discovery finds none
    interval: 1m
    input_series:
      - {series: 'lbd_pool_required{instance="a", pool="p"}', values: 1x60}
    alert_rule_test:
      - alertname: LbdNoReadyBackend
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, pool: p, severity: critical}
            exp_annotations:
              summary: "Pool p has no ready backend on a."
              description: *LbdNoReadyBackend

  - name: no ready backend is quiet in a roll, and for a blip of all
    interval: 1m
    input_series:
      - {series: 'lbd_pool_required{instance="a", pool="p"}', values: 1x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x4 0x9 1x9 0 1x34}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 1x14 0x10 1x34}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdNoReadyBackend", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: no ready backend is quiet for a canary or a removed pool
    interval: 1m
    input_series:
      - {series: 'lbd_pool_required{instance="a", pool="p"}', values: 0x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdNoReadyBackend", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: not ready fires once for all nodes
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 0x60}
      - {series: 'lbd_backend_withdrawn{instance="a", pool="p", backend="b1"}', values: 0x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b1", state="ready"}', values: 0x60}
      - {series: 'lbd_backend_withdrawn{instance="b", pool="p", backend="b1"}', values: 0x60}
    alert_rule_test:
      - {alertname: LbdBackendNotReady, eval_time: 29m, exp_alerts: []}
      - alertname: LbdBackendNotReady
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pool: p, backend: b1, severity: warning}
            exp_annotations:
              summary: "Backend p/b1 is not ready on 2 of the lbd nodes."
              description: &LbdBackendNotReady >-
                It has been out for longer than a restart takes. `lbd status` gives the reason. If that is intended, say so
                with `lbd drain` or weight 0.

  - name: not ready is quiet for a reboot, and for a backend that is out on purpose
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="ready"}', values: 1x4 0x19 1x35}
      - {series: 'lbd_backend_withdrawn{instance="a", pool="p", backend="b1"}', values: 0x60}
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b2", state="ready"}', values: 0x60}
      - {series: 'lbd_backend_withdrawn{instance="a", pool="p", backend="b2"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdBackendNotReady", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: stuck drain fires once the connections stop leaving, and clears when they are gone
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="draining"}', values: 0x9 1x50}
      - {series: 'lbd_backend_connections{instance="a", service="s", pool="p", backend="b1", tier="l4"}', values: 30x9 20 10 4x27 0x20}
      - {series: 'lbd_pool_fail_open{instance="a", pool="p"}', values: 0x60}
      - {series: 'lbd_backend_state{instance="b", pool="p", backend="b1", state="draining"}', values: 0x9 1x50}
      - {series: 'lbd_backend_connections{instance="b", service="s", pool="p", backend="b1", tier="l4"}', values: 3x39 0x20}
      - {series: 'lbd_pool_fail_open{instance="b", pool="p"}', values: 0x60}
    alert_rule_test:
      - {alertname: LbdDrainStuck, eval_time: 24m, exp_alerts: []}
      - {alertname: LbdDrainStuck, eval_time: 41m, exp_alerts: []}
      - alertname: LbdDrainStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {pool: p, backend: b1, severity: warning}
            exp_annotations:
              summary: "Backend p/b1 is draining, and its 7 connections are not leaving."
              description: &LbdDrainStuck >-
                `lbd status` says why it drains and when they will be reset, and `lbd flows` whose they are. Restart those
                clients, or lower drainTimeout. A stale Lease resets nothing: repair the heartbeat, or use `lbd drain`.

  - name: stuck drain is quiet when drainTimeout ends it, and while the backend stays out
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="draining"}', values: 0x9 1x50}
      - {series: 'lbd_backend_connections{instance="a", service="s", pool="p", backend="b1", tier="l4"}', values: 30x14 0x45}
      - {series: 'lbd_pool_fail_open{instance="a", pool="p"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdDrainStuck", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: stuck drain is quiet while a long drain makes progress
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="draining"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", service="s", pool="p", backend="b1", tier="l4"}', values: 100-1x60}
      - {series: 'lbd_pool_fail_open{instance="a", pool="p"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdDrainStuck", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: stuck drain is quiet while the pool fails open
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="draining"}', values: 1x60}
      - {series: 'lbd_backend_connections{instance="a", service="s", pool="p", backend="b1", tier="l4"}', values: 30x60}
      - {series: 'lbd_pool_fail_open{instance="a", pool="p"}', values: 1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdDrainStuck", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: stuck drain is quiet for a backend that is ready
    interval: 1m
    input_series:
      - {series: 'lbd_backend_state{instance="a", pool="p", backend="b1", state="draining"}', values: 0x60}
      - {series: 'lbd_backend_connections{instance="a", service="s", pool="p", backend="b1", tier="l4"}', values: 30x60}
      - {series: 'lbd_pool_fail_open{instance="a", pool="p"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="LbdDrainStuck", alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
