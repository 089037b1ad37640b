version: 1
services:
  - {name: list, listen: 10.0.0.100:1, pool: web, allow: [10.1.0.0/16, 10.2.0.7, fd00:1::/64, "fd00::7"]}
  - {name: network, listen: 10.0.0.100:2, pool: web, allow: 10.1.0.0/16}
  - {name: address, listen: 10.0.0.100:3, pool: web, allow: fd00::7}
  - {name: repeats, listen: 10.0.0.100:4, pool: web, allow: [10.2.0.7, 10.2.0.7/32, "::ffff:10.2.0.7"]}
  - {name: any, listen: 10.0.0.100:5, pool: web, allow: any}
  - {name: any-in-a-list, listen: 10.0.0.100:6, pool: web, allow: [Any]}
  - name: both-families
    listen: 10.0.0.100:7
    pool: web
    allow:
      - 0.0.0.0/0
      - ::/0
pools:
  - name: web
    backends: [{address: 10.0.0.11:8080}]
