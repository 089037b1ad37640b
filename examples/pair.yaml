# An active and a standby node. keepalived moves the listen and source addresses
# together (keepalived/keepalived.conf), and open connections move with them.
# The file is the same on both nodes but for sync.listen, and so is the key:
#
#   head -c 32 /dev/urandom | base64 > sync.key
version: 1
node:
  sync:
    listen: 10.0.0.2:9181
    peers: [10.0.0.2:9181, 10.0.0.3:9181]
    keyFile: sync.key
services:
  - name: web
    listen: [10.0.0.100:80, "[fd00::100]:80"]
    pool: web
    vip: external
    # Backends reply to these, so the replies follow a failover too.
    source: [10.0.0.101, "fd00::101"]
pools:
  - name: web
    backends:
      - {name: web-1, address: 10.0.0.11:8080}
      - {name: web-2, address: 10.0.0.12:8080}
      - {name: web-1-v6, address: "[fd00::11]:8080"}
      - {name: web-2-v6, address: "[fd00::12]:8080"}
    health: {path: /healthz}
