version: 2
node:
  sync: {listen: 10.0.0.2:9181}
services:
  - {name: a, listen: 10.0.0.100:1, pool: p, l7: {ingress: {class: lbd}}}
  - {name: b, listen: 10.0.0.100:2, pool: p, forward: IPIP, vip: external}
  - {name: c, listen: 10.0.0.100:3, pool: p, vip: routed}
pools:
  - name: p
    backends: [{address: 10.0.0.11:80}]
