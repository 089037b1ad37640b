# Three active nodes behind a router that spreads connections over them. lbd keeps
# the listen addresses on lo while it can serve, and BIRD (bird/bird.conf) or FRR
# (frr/frr.conf) announces them. docs/guides/dsr.md says what the backends need.
# The file is the same on all nodes but for sync.listen, and so is the key:
#
#   head -c 32 /dev/urandom | base64 > sync.key
version: 1
node:
  # Each node's table holds the flows of all three.
  maxFlows: 2097152
  sync:
    listen: 10.0.0.2:9181
    peers: [10.0.0.2:9181, 10.0.0.3:9181, 10.0.0.4:9181]
    keyFile: sync.key
services:
  - name: web
    listen: [192.0.2.100:80, "[2001:db8::100]:80"]
    pool: web
    vip: routed
    # Or ipip. Under nat, a reply could reach another node than its request did.
    forward: dsr
pools:
  - name: web
    backends:
      - {name: web-1, address: 10.0.0.11:80}
      - {name: web-2, address: 10.0.0.12:80}
      - {name: web-1-v6, address: "[fd00::11]:80"}
      - {name: web-2-v6, address: "[fd00::12]:80"}
    health: {path: /healthz}
