# Recording and alerting rules for lbd. docs/guides/monitoring.md explains them.
#
# A backend feels the load of all lbd nodes together, so the rules about backends
# add up over `instance`. They keep every other label of the target.
groups:
  # One group, since each rule may use those above it.
  - name: lbd
    interval: 30s
    rules:
      # The part of its pool's load that each ready backend should have.
      - record: backend:lbd_weight:ready
        expr: max without (instance) (lbd_backend_weight and ignoring (state) lbd_backend_state{state="ready"} == 1 unless lbd_backend_standby == 1)
      - record: backend:lbd_weight:share
        expr: backend:lbd_weight:ready / ignoring (backend) group_left sum without (backend) (backend:lbd_weight:ready)

      # What each ready backend has, and what it would have in an even pool.
      - record: backend:lbd_load:ready
        labels: {measure: connections}
        expr: sum without (instance, service, tier) (lbd_backend_connections) and backend:lbd_weight:ready
      - record: backend:lbd_load:ready
        labels: {measure: watches}
        expr: sum without (instance) (lbd_backend_watches) and backend:lbd_weight:ready
      - record: backend:lbd_load:ready
        labels: {measure: load}
        expr: sum without (instance) (avg_over_time(lbd_backend_load[2m])) and backend:lbd_weight:ready
      - record: backend:lbd_load:fair
        # The first line gives each share a series for each measure.
        expr: |
          (0 * backend:lbd_load:ready + ignoring (measure) group_left backend:lbd_weight:share)
          * ignoring (backend) group_left sum without (backend) (backend:lbd_load:ready)

      # lbd_pool_skew_ratio, for all nodes together.
      - record: pool:lbd_skew:ratio
        expr: |
          max without (backend) (backend:lbd_load:ready / (backend:lbd_load:fair > 0))
          or 1 + 0 * max without (backend) (backend:lbd_load:fair)

      # How far above its share chance alone may put a backend when clients land by hash,
      # in standard deviations of the binomial: 3 among 3 backends, and 4.5 among 100.
      - record: backend:lbd_load:chance
        expr: |
          sqrt(backend:lbd_load:fair * ignoring (measure) group_left () (1 - backend:lbd_weight:share))
          * ignoring (backend) group_left () (2.5 + log10(count without (backend) (backend:lbd_load:fair)))

      # Present while a backend has lately left or come back. One that flaps is no roll.
      - record: pool:lbd_rolling:group
        expr: group without (instance, backend, state) (changes(lbd_backend_state{state="ready"}[10m]) > 0 <= 2)

      - record: instance:lbd_l4_flows:ratio
        expr: lbd_l4_flows / (lbd_l4_max_flows > 0)

      - alert: LbdDown
        expr: up{job="lbd"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "lbd on {{ $labels.instance }} does not answer."
          description: >-
            If it has stopped, the kernel forwards by the last known states, and proxied connections are refused.
            Read `journalctl -u lbd` there. If it runs, check that Prometheus can reach node.metrics.

      - alert: LbdNotScraped
        expr: absent(up{job="lbd"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job lbd.
          description: LbdDown cannot fire. Add the nodes to that job, or put your job's name in these rules.

      # Node by node, since one that cannot reach the backends fails its own clients.
      - alert: LbdNoReadyBackend
        expr: lbd_pool_required == 1 unless ignoring (backend, state) lbd_backend_state{state="ready"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no ready backend on {{ $labels.instance }}."
          description: >-
            Clients are refused, or sent to backends that fail their probes. `lbd status` gives each backend's reason.
            If other nodes have ready ones, run `lbd doctor` on this one.

      - alert: LbdBackendNotReady
        expr: |
          count without (instance, state) (
            lbd_backend_state{state="ready"} == 0 and ignoring (state) lbd_backend_withdrawn == 0
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.pool }}/{{ $labels.backend }} is not ready on {{ $value }} of the lbd nodes."
          description: >-
            It has been out for longer than a restart takes. `lbd status` gives the reason.
            If that is intended, say so with `lbd drain` or weight 0.

      # least-load leaves connections uneven on purpose, so there a backend must have too much load as well.
      - alert: LbdPoolSkewed
        expr: |
          max without (backend) (
            backend:lbd_load:ready{measure!="load"} / backend:lbd_load:fair > 1.2
            and backend:lbd_load:ready - backend:lbd_load:fair >= clamp_min(backend:lbd_load:chance, 10)
            unless label_replace(backend:lbd_load:ready{measure="load"} <= 1.2 * backend:lbd_load:fair, "measure", "connections", "", "")
          )
          unless ignoring (measure) pool:lbd_rolling:group
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A backend of pool {{ $labels.pool }} has {{ $value | printf "%.2f" }} times its share of {{ $labels.measure }}.'
          description: >-
            On each node, see what `lbd rebalance SERVICE --dry-run` would move, and then run it.
            L4 connections move only with --reset, which fails the requests open on them.

      # A pool that fails open keeps its connections on purpose.
      - alert: LbdDrainStuck
        expr: |
          sum without (instance) (
            sum without (service, tier) (lbd_backend_connections) > 0
            >= sum without (service, tier) (lbd_backend_connections offset 5m)
            and ignoring (state) lbd_backend_state{state="draining"} == 1
            unless ignoring (backend) lbd_pool_fail_open == 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.pool }}/{{ $labels.backend }} is draining, and its {{ $value }} connections are not leaving."
          description: >-
            `lbd status` says why it drains and when they will be reset, and `lbd flows` whose they are.
            Restart those clients, or lower drainTimeout. A stale Lease resets nothing: repair the heartbeat, or use `lbd drain`.

      - alert: LbdFlowTableNearlyFull
        expr: instance:lbd_l4_flows:ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Open connections hold {{ $value | humanizePercentage }} of the flow table on {{ $labels.instance }}."
          description: >-
            A full table refuses new connections. Look in `lbd flows` for a client that leaks them,
            lower the service's idleTimeout, or raise node.maxFlows and run `lbd handover`.

      - alert: LbdRetryBudgetSpent
        expr: sum without (instance, result) (rate(lbd_l7_retries_total{result="denied"}[3m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Pool {{ $labels.pool }} is denied {{ $value | printf "%.1f" }} retries a second.'
          description: >-
            More requests fail than the budget can repeat, and their clients get errors. Find the backend with the
            5xx in lbd_l7_requests_total, and repair or drain it. A larger retryConstraint only adds load.

      # The other reasons are what clients and networks send on any day, or follow from LbdNoReadyBackend.
      - alert: LbdDroppingPackets
        expr: rate(lbd_l4_drops_total{reason=~"table_full|no_nat_port|sessions_full|queue_full|no_route|kernel_error"}[3m]) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'lbd on {{ $labels.instance }} drops {{ $value | printf "%.1f" }} packets a second: {{ $labels.reason }}.'
          description: >-
            {{ if eq $labels.reason "table_full" }}The flow table is full, so new connections are refused. Lower the service's idleTimeout, or raise node.maxFlows and run `lbd handover`.
            {{- else if eq $labels.reason "no_nat_port" }}The NAT ports have run out, so new connections are refused. Give the service more source addresses, or widen node.natPorts.
            {{- else if eq $labels.reason "sessions_full" }}There is no room or no local port for another proxied UDP session. Lower the UDP service's idleTimeout, give it more listen addresses, or widen net.ipv4.ip_local_port_range.
            {{- else if eq $labels.reason "queue_full" }}Datagrams come faster than the proxy reads them. Give lbd more CPU time, or forward them in the kernel.
            {{- else if eq $labels.reason "no_route" }}There is no route or next hop towards a backend or a client. Run `lbd doctor` there, which names such a backend. For clients, add a default route.
            {{- else }}The kernel would not rewrite or send them. Look in `dmesg` there, run `lbd doctor`, and try the hook tc.{{ end }}

      # A backend that dies or restarts gives one burst, which ends with its next probe. One that
      # keeps failing is passed over most of the time, so its rate is low however many clients come.
      - alert: LbdBackendFailing
        expr: count without (instance) (increase(lbd_l4_backend_failures_total[3m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.backend }} of service {{ $labels.service }} fails new connections from {{ $value }} of the lbd nodes: {{ $labels.reason }}."
          description: >-
            {{ if eq $labels.reason "refused" }}It refuses them, though it may pass its probes. Check that the server listens on the backend's port, and that no firewall rejects lbd.
            {{- else if eq $labels.reason "unanswered" }}It leaves SYNs unanswered, though it may pass its probes. Check its firewall and the route of its replies, and run `lbd doctor`.
            {{- else }}All NAT ports towards it are in use. Give the service more source addresses, widen node.natPorts, or add backends.{{ end }}

      - alert: LbdOutOfDescriptors
        expr: increase(lbd_l4_resets_total{reason="no_descriptor"}[3m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "lbd on {{ $labels.instance }} is out of file descriptors."
          description: New proxied and L7 connections are refused. Raise LimitNOFILE, or look in `lbd flows` for a client that leaks them.

      - alert: LbdAnswersSuppressed
        expr: increase(lbd_l4_suppressed_answers_total[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} is over its rate limit for resets and ICMP errors."
          description: >-
            Some clients that it turns away hang until they try again. See which reason of lbd_l4_drops_total rises,
            and fix its cause. If one client floods the service, set allow to a list that excludes it.

      # A certificate that is made to be renewed often gets this only in the last tenth of its life.
      - alert: LbdCertificateExpiring
        expr: 0 < lbd_certificate_expiry_timestamp_seconds - time() < clamp_max(lbd_certificate_lifetime_seconds / 10, 30 * 86400)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} certificate {{ $labels.name }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          description: Renew it. lbd takes the new file or Secret without a reload.

      - alert: LbdCertificateExpired
        expr: lbd_certificate_expiry_timestamp_seconds <= time()
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} certificate {{ $labels.name }} on {{ $labels.instance }} has expired."
          description: Handshakes that need it fail, or users get 401. Renew it. lbd takes the new file or Secret without a reload.

      - alert: LbdCertificateRenewalFailed
        expr: lbd_certificate_renewal_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} cannot use the changed file {{ $labels.name }}."
          description: It goes on with what the file held before, but its next start may fail. `lbd status` gives the reason.

      - alert: LbdReloadFailed
        expr: lbd_config_reload_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} refused its config file."
          description: It goes on with the config from before, but its next start may fail. `lbd status` gives the reason.

      - alert: LbdAddressesSpent
        expr: lbd_kubernetes_addresses_free == 0 and ignoring (family) lbd_kubernetes_addresses_holder == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} has no free {{ $labels.family }} address."
          description: A new Gateway or LoadBalancer Service gets none. Add a range to `kubernetes.addresses` on every node, and reload.

      - alert: LbdPeerAway
        expr: lbd_sync_peer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} gets no flows from its peer {{ $labels.peer }}."
          description: >-
            Connections that the peer has opened since would not survive a move to this node. `lbd status` gives the reason.
            If the peer is gone for good, take it out of node.sync.peers and reload.

      - alert: LbdPeerLagging
        expr: lbd_sync_lag_seconds > 1 and lbd_sync_peer_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its peer {{ $labels.peer }}."
          description: >-
            Connections younger than that may not survive a move to this node.
            Check the CPU of both nodes, and the network between them.

      # Rounds repeat what was skipped. One burst is a reload that reached the nodes in turn.
      - alert: LbdSyncSkipping
        expr: increase(lbd_sync_skipped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "lbd on {{ $labels.instance }} cannot copy some of its peers' flows: {{ $labels.reason }}."
          description: >-
            Those connections would not survive a move to this node.
            {{ if eq $labels.reason "table_full" }}Give every node the same node.maxFlows, with room for the flows of all.
            {{- else if eq $labels.reason "nat_port" }}Give every node the same node.maxFlows, and check that only one holds the VIP.
            {{- else }}Give every node the same services.{{ end }}
