version: 1
services:
  - {name: a, listen: 10.0.0.100:53, protocol: udp, pool: only-udp}
  - {name: b, listen: 10.0.0.101:53, protocol: udp, pool: both}
  - {name: c, listen: 10.0.0.101:53, pool: both}
  - {name: d, listen: 10.0.0.102:53, protocol: udp, pool: udp-probed}
pools:
  - {name: only-udp, backends: &b [{address: 10.0.0.11:53}]}
  - {name: both, backends: *b, tls: {}}
  - {name: udp-probed, backends: *b, health: {type: tcp}}
  - {name: unused, backends: *b}
  - {name: http, backends: *b, health: {}}
  - {name: grpc, backends: *b, health: {type: grpc, path: ""}}
