Version: 1
node:
  hook: xpd
  state_dir: /tmp/lbd
  colour: blue
services:
  - name: api
    listen: 10.0.0.100:6443
    pool: apiserver
    balance: leastconn
    forward: tunnel
  - name: other
    listen: 10.0.0.100:6444
    pol: apiservers
  - {name: third, listen: 10.0.0.100:6445, pool: etcd}
pools:
  - name: apiservers
    backends: [{adress: 10.0.0.11:6443}]
    drainTimout: 1m
