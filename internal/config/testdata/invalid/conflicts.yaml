version: 1
node: {stateDir: /run/lbd/state, pinDir: /run/lbd}
services:
  - {name: port, listen: [10.0.0.100:80, 10.0.0.100:443], pool: web, forward: dsr}
  - {name: self, listen: 10.0.0.101:80, pool: local, forward: dsr}
  - {name: source, listen: 10.0.0.102:80, pool: web, forward: dsr, source: 10.0.0.9}
  - {name: loop, listen: 10.0.0.11:80, pool: web}
  - {name: metrics, listen: 127.0.0.1:9180, pool: web}
pools:
  - {name: web, backends: [{address: 10.0.0.11:80}]}
  - {name: local, backends: [{address: 127.0.0.1:80}]}
