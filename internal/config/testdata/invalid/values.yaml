version: 1
node:
  maxFlows: 63
  shutdownTimeout: -1s
  stateDir: ~/lbd
  pinDir:
services:
  - {name: a/b, listen: 10.0.0.100:1, pool: p, idleTimeout: 999ms}
  - {name: -a, listen: 10.0.0.100:2, pool: p, idleTimeout: 2161h}
  - {name: a b, listen: 10.0.0.100:3, pool: p, idleTimeout: 1d}
pools:
  - name: p
    backends:
      - {address: 10.0.0.11:80, weight: 1001}
      - {address: 10.0.0.12:80, weight: -1}
      - {address: 10.0.0.13:80, weight: 1.000}
      - {address: 10.0.0.14:80, weight: 99999999999999999999}
      - {address: 10.0.0.15:80, name: ""}
    tls: {insecureSkipVerify: maybe, serverName: !secret name}
    drainTimeout: 0s
    slowStart: 30
