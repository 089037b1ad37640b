version: 1
services:
  - name: web
    listen: 10.0.0.100:80
    pool: stable
    l7:
      routes:
        - {name: a, pool: stabel}
        - {name: a, path: /a, pathPrefix: /b}
        -
        - host: https://example.com
        - host: example.com:443
        - host: "*"
        - host: a.*.example.com
        - host: bücher.example
        - host: "[fd00::1]"
        - path: api
        - path: /api?watch=1
        - pathPrefix: /api/*
        - pathPrefix: /a b
        - pathPrefix: /a//b/../c
        - path: /%ff
        - canary: {weight: 5}
        - canary: {pool: nxt, weight: 101}
        - canary: {pool: next, weight: -1}
        - canary: {pool: next, weight: 500, weightTotal: 0}
        - canary: {pool: next, header: "X-Canary: yes", cookie: a=b}
        - canary: {pool: next, header: X, headerValue: x, headerPattern: "(a"}
        - canary: {pool: next, header: X, headerValue: "a\nb"}
        - canary: {pool: next, headerValue: x}
        - retry:
        - retry: {attempts: 101, backoff: 25}
        - retry: {codes: [200, 5xx, 600]}
        - retry: {codes: , methods: [GTE, "GET POST"]}
        - retry: {grpcCodes: [0, 17, UNAVAILABE]}
        - timeouts: {request: 1s, backendRequest: 2s}
pools:
  - {name: stable, backends: [{address: 10.0.0.11:80}]}
  - {name: next, backends: [{address: 10.0.0.12:80}]}
