version: 1
services:
  - {name: a, listen: 10.0.0.100:80, pool: p, vip: external, source: 10.0.0.101}
  - {name: two-modes, listen: [10.0.0.100:81, 10.0.0.100:82], pool: p}
  - {name: source-in-two-modes, listen: 10.0.0.102:80, pool: p, source: 10.0.0.101}
  - {name: routed-source-is-fine, listen: 192.0.2.1:80, pool: p, vip: routed, source: 192.0.2.9}
  - {name: routed-nat-is-fine, listen: 192.0.2.1:81, pool: p, vip: routed}
  - {name: slip, listen: 192.0.2.1:82, pool: p, vip: route}
  - {name: tunnel, listen: 10.0.0.103:81, pool: p, forward: ipip, source: 10.0.0.104}
  - {name: tunnel-to-self, listen: 10.0.0.103:80, pool: self, forward: ipip}
  - {name: routed-loopback, listen: 127.0.0.2:80, pool: p, vip: routed}
pools:
  - {name: p, backends: [{address: 10.0.0.11:80}]}
  - {name: self, backends: [{address: 127.0.0.1:80}]}
