version: 1
node:
  interfaces: [eth0, bond0.100]
  hook: tc
  stateDir: ../state
  pinDir: /sys/fs/bpf/lbd/
  metrics: "[::]:9999"
  maxFlows: 4096
  natPorts: [1024-2047, 3000]
  shutdownTimeout: 0s
services:
  - name: api
    listen: [10.0.0.100:6443, "[fd00::100]:6443"]
    protocol: tcp
    pool: api
    forward: nat
    balance: least-conn
    source: [10.0.0.101, "fd00::101"]
    vip: local
    idleTimeout: 1h30m
  - name: etcd
    listen: "[::ffff:10.0.0.100]:2379"
    pool: etcd
    forward: dsr
pools:
  - name: api
    backends:
      - {name: cp-1, address: 10.0.0.11:6443, weight: 1000}
      - {name: cp-2, address: 10.0.0.12:6443, weight: 0}
      - address: "[FD00:0::13]:6443"
    tls: {serverName: kubernetes, insecureSkipVerify: true}
    identity: none
    health:
      type: http
      path: /readyz?exclude=etcd
      port: 8443
      interval: 250ms
      timeout: 2s
      rise: 3
      downAfter: 4s
    drainTimeout: 5s
    slowStart: 1m
  - name: etcd
    backends: [{address: 10.0.0.11:2379}]
    health: {type: grpc, path: etcdserverpb.KV}
