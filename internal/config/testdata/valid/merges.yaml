version: 1
node:
  # hook: tc
services:
  - &web {name: web, listen: 10.0.0.100:80, pool: a, balance: least-conn}
  - {name: own-keys-win, <<: *web, listen: 10.0.0.100:81}
pools:
  - name: a
    backends: &backends [{address: 10.0.0.11:80}]
    health: &fast {interval: 100ms, rise: 5}
  - name: b
    backends: *backends
    health: &slow {<<: *fast, interval: 2s, path: /slow}
  - name: first-merge-wins
    backends: *backends
    health: {<<: [*fast, *slow]}
