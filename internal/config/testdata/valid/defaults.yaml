version: 1
services:
  - {name: web, listen: 10.0.0.100:80, pool: web}
pools:
  - name: web
    backends: [{address: 10.0.0.11:8080}]
