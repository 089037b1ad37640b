rule_files: [../lbd.rules.yml]
evaluation_interval: 1m
tests:
  - name: away fires for a peer that stays away, and lagging does not
    interval: 1m
    input_series:
      - {series: 'lbd_sync_peer_up{instance="a", peer="10.0.0.3:9181"}', values: 1x4 0x9 1x9}
      - {series: 'lbd_sync_lag_seconds{instance="a", peer="10.0.0.3:9181"}', values: 0x4 60+60x9 0x9}
    alert_rule_test:
      - {alertname: LbdPeerAway, eval_time: 9m, exp_alerts: []}
      - {alertname: LbdPeerAway, eval_time: 16m, exp_alerts: []}
      - {alertname: LbdPeerLagging, eval_time: 12m, exp_alerts: []}
      - alertname: LbdPeerAway
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, peer: "10.0.0.3:9181", severity: warning}
            exp_annotations:
              summary: "lbd on a gets no flows from its peer 10.0.0.3:9181."
              description: >-
                Connections that the peer has opened since would not survive a move to this node. `lbd status` gives the reason.
                If the peer is gone for good, take it out of node.sync.peers and reload.

  - name: lagging fires for a peer that stays behind
    interval: 1m
    input_series:
      - {series: 'lbd_sync_peer_up{instance="a", peer="10.0.0.3:9181"}', values: 1x20}
      - {series: 'lbd_sync_lag_seconds{instance="a", peer="10.0.0.3:9181"}', values: 0.1x4 3x15}
    alert_rule_test:
      - {alertname: LbdPeerLagging, eval_time: 9m, exp_alerts: []}
      - alertname: LbdPeerLagging
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, peer: "10.0.0.3:9181", severity: warning}
            exp_annotations:
              summary: "lbd on a is 3s behind its peer 10.0.0.3:9181."
              description: >-
                Connections younger than that may not survive a move to this node.
                Check the CPU of both nodes, and the network between them.

  - name: skipping fires while every round skips some
    interval: 1m
    input_series:
      - {series: 'lbd_sync_skipped_total{instance="a", reason="no_service"}', values: 0+1x20}
      - {series: 'lbd_sync_skipped_total{instance="a", reason="table_full"}', values: 0+500x20}
      - {series: 'lbd_sync_skipped_total{instance="a", reason="nat_port"}', values: 7x20}
    alert_rule_test:
      - {alertname: LbdSyncSkipping, eval_time: 9m, exp_alerts: []}
      - alertname: LbdSyncSkipping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, reason: no_service, severity: warning}
            exp_annotations:
              summary: "lbd on a cannot copy some of its peers' flows: no_service."
              description: Those connections would not survive a move to this node. Give every node the same services.
          - exp_labels: {instance: a, reason: table_full, severity: warning}
            exp_annotations:
              summary: "lbd on a cannot copy some of its peers' flows: table_full."
              description: >-
                Those connections would not survive a move to this node.
                Give every node the same node.maxFlows, with room for the flows of all.

  - name: all are quiet for a peer's reboot, its catching up, and one burst of skips
    interval: 1m
    input_series:
      - {series: 'lbd_sync_peer_up{instance="a", peer="10.0.0.3:9181"}', values: 1x4 0x2 1x30}
      - {series: 'lbd_sync_lag_seconds{instance="a", peer="10.0.0.3:9181"}', values: 0.1x4 60+60x3 0.1x29}
      - {series: 'lbd_sync_skipped_total{instance="a", reason="no_service"}', values: 0x9 400 900x27}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname=~"LbdPeer.*|LbdSync.*", alertstate="firing"}[1h])
        eval_time: 35m
        exp_samples: []
