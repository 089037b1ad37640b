version: 1
services:
  - {name: defaults, listen: 10.0.0.100:80, pool: stable, l7: {}}
  - name: every-key
    listen: 10.0.0.100:81
    pool: stable
    l7:
      select: {sources: [10.1.0.0/16, 10.2.0.7, "fd00::/64", "::ffff:10.3.0.0/112"], percent: 25}
      balance: Connection
      moveWatches: false
      goaway: {chance: 0.02, maxAge: 1h, rebalance: false}
      limits: {headerBytes: 4096, streams: 10, replayBytes: 0}
      accessLog: true
      routes:
        - name: api
          host: API.example.com.
          pathPrefix: /v1
          canary: {pool: next, weight: 5, weightTotal: 1000, header: X-Canary, headerValue: "on", headerPattern: "^a ", cookie: canary}
          retry:
            attempts: 3
            codes: [500, "503", 500]
            backoff: 0s
            methods: [get, POST]
            grpcCodes: [UNAVAILABLE, resource-exhausted, Canceled, 16]
          timeouts: {request: 10s, backendRequest: 2s}
        - {host: "*.example.com", path: /healthz, pool: next, retry: {}}
        - {pathPrefix: /static/, canary: {pool: stable, headerValue: "", headerPattern: ""}}
        - {path: /static2/%2A, retry: {codes: [], methods: PUT}}
        - {pathPrefix: /static2}
        - {path: /bücher}
        - {pathPrefix: /b%C3%BCcher/a%20b}
        - {}
  # No flow is forwarded, so dsr asks nothing of the ports.
  - {name: dsr, listen: 10.0.0.100:82, pool: stable, forward: dsr, l7: {}}
  - {name: poolless, listen: 10.0.0.100:83, l7: {routes: [{pool: routed}]}}
  - {name: dns, listen: 10.0.0.100:53, protocol: udp, pool: routed}
pools:
  - {name: stable, backends: [{address: 10.0.0.11:8080}]}
  - name: next
    backends: [{address: 10.0.0.12:8080}]
    protocol: H2
    retryConstraint:
      budget: {percent: 0, interval: 1h}
      minRetryRate: {count: 1000000, interval: 500ms}
  # A route's use is TCP, and so brings the default probe.
  - {name: routed, backends: [{address: 10.0.0.13:53}], protocol: http1}
