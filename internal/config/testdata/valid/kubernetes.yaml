version: 1
kubernetes: {pool: api}
services:
  - {name: api, listen: 10.0.0.100:6443, pool: api, l7: {moveWatches: true}}
  - {name: grpc, listen: 10.0.0.100:50051, pool: numbered, l7: {balance: Connection, goaway: {rebalance: yes}}}
  - {name: web, listen: 10.0.0.100:80, pool: bare, forward: dsr}
pools:
  - name: api
    backends: [{name: cp-1, address: 10.0.0.11:6443}]
    endpoints: {namespace: default, service: kubernetes, port: https}
    lease: {selector: apiserver.kubernetes.io/identity=kube-apiserver}
  - name: numbered
    backends: []
    endpoints: {namespace: shop, service: orders, port: "050051"}
    lease: {namespace: shop, selector: "app=orders, track in (stable, next), !paused", staleAfter: 2s}
  - name: bare
    endpoints: {service: web}
    lease:
  - name: Empty_braces.1
    endpoints: {service: web, port: 80.0}
    lease: {}
  - name: no@label
    endpoints: {service: web}
