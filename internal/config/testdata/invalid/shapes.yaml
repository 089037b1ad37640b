node: tc
services:
  - name: [a]
    listen: []
    pool: p
  - {}
  - web
pools:
  - name: p
    backends: []
    health:
  - name: q
    backends: {address: 10.0.0.11:80}
    tls: true
    <<: text
  - name: r
    [a]: b
