version: 1
services:
  - {name: a, listen: 10.0.0.100:1, pool: p, l7: }
  - {name: b, listen: 10.0.0.100:2, pool: p, protocol: udp, l7: {}}
  - {name: c, listen: 10.0.0.100:3, l7: {}}
  - {name: d, listen: 10.0.0.100:4, l7: {select: {percent: 99}, routes: [{pool: p}]}}
  - {name: e, listen: 10.0.0.100:5, l7: {routes: [{pool: p}, {path: /x}]}}
  - {name: f, listen: 10.0.0.100:6, pool: p, forward: dsr, l7: {select: {sources: 10.1.0.0/16}}}
  - {name: g, listen: 10.0.0.100:7, pool: p, l7: {select: {sources: [], percent: 101}, goaway: {chance: 0.021}}}
  - {name: h, listen: 10.0.0.100:8, pool: p, l7: {goaway: {chance: -0.001}, balance: maglev}}
  - {name: i, listen: 10.0.0.100:9, pool: p, l7: {goaway: {chance: NaN}, goAway: {}}}
  - {name: j, listen: 10.0.0.100:10, pool: p, l7: {goaway: {chance: .nan, maxAge: -1s}}}
  - {name: k, listen: 10.0.0.100:11, pool: p, l7: {goaway: {chance: Inf}, routes: [{canary: {pool: loop}}]}}
  - name: l
    listen: 10.0.0.100:12
    pool: p
    l7:
      goaway: {chance: 1%}
      select:
        sources: [10.1.2.3/16, 10.0.0.0/33, example.com, 0.0.0.0, "fe80::1%eth0", 10.0.0.1, 10.0.0.1/32]
      limits: {headerBytes: 1023, streams: 0, replayBytes: 3MiB}
pools:
  - {name: p, backends: [{address: 10.0.0.11:80}], protocol: http2}
  - name: loop
    backends: [{address: 10.0.0.100:11}]
    retryConstraint:
      budget: {percent: 101, interval: 999ms}
      minRetryRate: {count: 0, interval: 0s}
