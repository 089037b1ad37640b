# A TCP proxy on loopback that needs no privileges. Its connections end when
# lbd does. To try it, start two servers and then lbd:
#
#   python3 -m http.server -b 127.0.0.1 8081 &
#   python3 -m http.server -b 127.0.0.1 8082 &
#   lbd run -c examples/userspace.yaml &
#   curl http://127.0.0.1:8080/
version: 1
node:
  hook: userspace
  stateDir: state # beside this file; the default folder needs root
services:
  - name: web
    listen: 127.0.0.1:8080
    pool: web
    balance: least-conn
pools:
  - name: web
    backends:
      - {name: web-1, address: 127.0.0.1:8081}
      - {name: web-2, address: 127.0.0.1:8082}
    health: {path: /}
