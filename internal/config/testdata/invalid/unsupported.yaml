version: 2
services:
  - {name: a, listen: 10.0.0.100:1, pool: p}
pools:
  - name: p
    backends: [{address: 10.0.0.11:80}]
