version: 1
services:
  - {name: empty, listen: 10.0.0.100:1, pool: web, allow: []}
  - {name: blank, listen: 10.0.0.100:2, pool: web, allow: }
  - {name: no-text, listen: 10.0.0.100:3, pool: web, allow: ""}
  - {name: mixed, listen: 10.0.0.100:4, pool: web, allow: [10.1.0.0/16, any]}
  - {name: all, listen: 10.0.0.100:5, pool: web, allow: all}
  - {name: star, listen: 10.0.0.100:6, pool: web, allow: "*"}
  - {name: joined, listen: 10.0.0.100:7, pool: web, allow: 10.1.0.0/16 10.2.0.0/16}
  - {name: faults, listen: 10.0.0.100:8, pool: web, allow: [10.1.0.7/16, 0.0.0.0, office.example.com, 10.1.0.1-10.1.0.9]}
  - {name: mapping, listen: 10.0.0.100:9, pool: web, allow: {from: 10.1.0.0/16}}
pools:
  - name: web
    backends: [{address: 10.0.0.11:8080}]
