version: 1
node: {hook: userspace}
services:
  - {name: dsr, listen: 10.0.0.100:8080, pool: web, forward: dsr}
  - {name: source, listen: 10.0.0.100:81, pool: web, source: 10.0.0.9}
  - {name: loop, listen: 0.0.0.0:80, pool: local}
  - {name: covered, listen: 10.0.0.100:80, pool: web}
  - {name: metrics, listen: 0.0.0.0:9180, pool: web}
pools:
  - {name: web, backends: [{address: 10.0.0.11:8080}]}
  - {name: local, backends: [{address: 127.0.0.1:80}]}
