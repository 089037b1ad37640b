version: 1
node:
  interfaces: [eth0, eth0]
  natPorts: [1024-2000, 2000-3000]
  hook: tc
  hook: xdp
services:
  - &a {name: a, listen: 10.0.0.100:80, pool: p, source: [10.0.0.9, 10.0.0.9]}
  - {name: a, listen: "[::ffff:10.0.0.100]:80", pool: p}
pools:
  - name: p
    backends:
      - {name: one, address: 10.0.0.11:80}
      - {name: one, address: 10.0.0.12:80}
      - {address: 10.0.0.11:80}
      - {name: "10.0.0.14:80", address: 10.0.0.13:80}
      - {address: 10.0.0.14:80}
  - {name: p, backends: [{address: 10.0.0.11:80}]}
---
version: 1
