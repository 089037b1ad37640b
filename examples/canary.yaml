# An HTTP proxy on loopback that needs no privileges. A tenth of the requests go
# to a new version, and failed reads are retried. To try it:
#
#   python3 -m http.server -b 127.0.0.1 8081 &
#   python3 -m http.server -b 127.0.0.1 8082 &
#   python3 -m http.server -b 127.0.0.1 8083 &
#   lbd run -c examples/canary.yaml &
#   curl -H 'X-Canary: always' http://127.0.0.1:8080/
#   lbd status -c examples/canary.yaml
#
# Then raise the weight, and run "lbd reload -c examples/canary.yaml".
version: 1
node:
  hook: userspace
  stateDir: state # beside this file; the default folder needs root
services:
  - name: web
    listen: 127.0.0.1:8080
    l7:
      accessLog: true
      routes:
        - name: site
          pool: stable
          canary: {pool: next, weight: 10, header: X-Canary, cookie: canary}
          retry: {attempts: 2, codes: [502, 503, 504]}
          # No timeouts: they run during an upload too, and would cut a slow one.
pools:
  - name: stable
    backends:
      - {name: web-1, address: 127.0.0.1:8081}
      - {name: web-2, address: 127.0.0.1:8082}
    health: {path: /}
    # However many requests fail, retries stay within a fifth of all tries.
    retryConstraint:
      budget: {percent: 20, interval: 10s}
  - name: next
    backends:
      - {name: web-next, address: 127.0.0.1:8083}
    health: {path: /}
