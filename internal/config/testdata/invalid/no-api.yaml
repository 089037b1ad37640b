version: 1
services:
  - {name: a, listen: 10.0.0.100:1, pool: a}
  - {name: b, listen: 10.0.0.100:2, l7: {ingress: {class: lbd}}}
pools:
  - name: a
    endpoints: {service: web}
    lease:
