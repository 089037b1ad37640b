# Direct server return across routers: each request travels inside another IP
# header. Each backend must serve the same port, hold the listen addresses, and
# have the kernel's tunnel devices up, as docs/guides/dsr.md shows.
version: 1
services:
  - name: web
    listen: [10.0.0.100:80, "[fd00::100]:80"]
    pool: web
    forward: ipip
pools:
  - name: web
    backends:
      - {name: web-1, address: 10.1.0.11:80}
      - {name: web-2, address: 10.2.0.11:80}
      - {name: web-1-v6, address: "[fd00:1::11]:80"}
      - {name: web-2-v6, address: "[fd00:2::11]:80"}
    health: {path: /healthz}
