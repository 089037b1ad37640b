# Direct server return: only requests pass through lbd, and backends see the
# client's own address. Each backend must be on lbd's segment, serve the same
# port, and hold the listen addresses without answering ARP for them (docs/guides/dsr.md):
#
#   sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
#   ip address add 10.0.0.100/32 dev lo
#   ip address add fd00::100/128 dev lo
version: 1
services:
  - name: web
    listen: [10.0.0.100:80, "[fd00::100]:80"]
    pool: web
    forward: dsr
pools:
  - name: web
    backends:
      - {name: web-1, address: 10.0.0.11:80}
      - {name: web-2, address: 10.0.0.12:80, weight: 2}
      - {name: web-1-v6, address: "[fd00::11]:80"}
      - {name: web-2-v6, address: "[fd00::12]:80", weight: 2}
    health: {path: /healthz}
    slowStart: 30s
