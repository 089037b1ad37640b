version: 1
kubernetes: {kubeconfig: absent.conf, pool: a, context: admin}
services:
  - {name: a, listen: 10.0.0.100:1, pool: a, l7: {moveWatches: maybe, goaway: {rebalance: true}}}
  - {name: b, listen: 10.0.0.100:2, pool: a, l7: {balance: conection, goaway: {rebalance: true}}}
pools:
  - {name: a, endpoints: {service: web}, backends: []}
  - {name: b, endpoints: {namespace: Default, service: default/kubernetes, port: 65536}}
  - {name: c, endpoints: {namespace: "", service: my_web, port: HTTPS}}
  - {name: d, endpoints: {service: web.default.svc, port: 0}, backends: }
  - {name: e, endpoints: kubernetes}
  - {name: f, endpoints: }
  - {name: g, endpoint: {service: web}}
  - {name: h, endpoints: {service: web}, lease: {namespace: kube_system, selector: "a in (b", staleAfter: 1999ms}}
  - {name: i, endpoints: {service: web}, lease: {selector: {app: web}, staleAfter: 30}}
  - {name: j, endpoints: {service: web}, lease: {selector: "app: web"}}
  - {name: k, endpoints: {service: web}, lease: {selector: ""}}
  - {name: l, endpoints: {service: web}, lease: false}
  - {name: "m:6443", endpoints: {service: web}, lease: }
  - {name: n234567890123456789012345678901234567890123456789012345678901234, endpoints: {service: web}, lease: {}}
  - {name: o/p, endpoints: {service: web}, lease: {selector: app=a/b}}
