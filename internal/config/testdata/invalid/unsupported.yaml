version: 2
services:
  - {name: a, listen: 10.0.0.100:1, pool: p, l7: {ingress: {class: lbd}}}
pools:
  - name: p
    backends: [{address: 10.0.0.11:80}]
