version: 1
node:
  sync: {listen: 10.0.0.2:9181, peers: [10.0.0.2:9181, "[fd00::3]:9181"], keyFile: ../sync.key}
services:
  - {name: floating, listen: [10.0.0.100:80, "[fd00::100]:80"], pool: dual, vip: external, source: [10.0.0.101, "fd00::101"]}
  - {name: vip-as-source, listen: 10.0.0.100:81, pool: dual, vip: external, source: 10.0.0.100}
  - {name: one-family, listen: [10.0.0.100:82, "[fd00::100]:82"], pool: v4, vip: external, source: 10.0.0.101}
  - {name: direct, listen: 192.0.2.1:80, pool: v4, vip: routed, forward: dsr, balance: least-conn}
  - {name: tunnelled, listen: 192.0.2.2:80, pool: v4, vip: Routed, forward: IPIP}
  - {name: proxied, listen: 192.0.2.2:81, pool: v4, vip: routed, l7: {}}
  - {name: own, listen: 10.0.0.2:80, pool: v4, vip: external, l7: {}}
  - {name: loopback, listen: 127.0.0.1:80, pool: v4}
pools:
  - {name: v4, backends: [{address: 10.0.0.11:80}]}
  - {name: dual, backends: [{address: 10.0.0.11:80}, {address: "[fd00::11]:80"}]}
