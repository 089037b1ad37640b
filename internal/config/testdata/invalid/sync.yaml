version: 1
node:
  sync: {listen: 10.0.0.2:9181, peers: [10.0.0.3:9181, 10.0.0.3:9181, 0.0.0.0:9181, lb-2:9181], keyFile: ../sync.key}
services:
  - {name: local, listen: 10.0.0.99:80, pool: p, forward: dsr}
  - {name: no-source, listen: 10.0.0.100:80, pool: p, vip: external}
  - {name: one-source, listen: [10.0.0.100:81, "[fd00::100]:81"], pool: p, vip: external, source: 10.0.0.101}
  - {name: partly-l7, listen: 10.0.0.100:82, pool: p, vip: external, l7: {select: {percent: 50}}}
  - {name: own-source, listen: 10.0.0.100:83, pool: p, vip: external, source: 10.0.0.2}
  - {name: bad-source, listen: 10.0.0.100:84, pool: p, vip: external, source: floating}
  - {name: routed-nat, listen: 192.0.2.1:80, pool: p, vip: routed}
  - {name: on-a-peer, listen: 10.0.0.3:80, pool: p, vip: external, forward: dsr}
  - {name: same-port, listen: 10.0.0.2:9181, pool: p, vip: external, l7: {}}
  - {name: backend-source, listen: 10.0.0.100:85, pool: p, vip: external, source: 10.0.0.11}
  - {name: to-nodes, listen: 10.0.0.104:90, pool: nodes, vip: external, forward: ipip}
pools:
  - {name: p, backends: [{address: 10.0.0.11:80}, {address: "[fd00::11]:80"}]}
  - {name: nodes, backends: [{address: 10.0.0.2:90}, {address: 10.0.0.3:90}]}
