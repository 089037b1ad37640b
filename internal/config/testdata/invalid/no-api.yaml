version: 1
services:
  - {name: a, listen: 10.0.0.100:1, pool: a}
pools:
  - name: a
    endpoints: {service: web}
    lease:
