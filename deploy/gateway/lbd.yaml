# lbd's config for Gateways and LoadBalancer Services. To see what it would serve, run: lbd check --cluster -c lbd.yaml
version: 1
node:
  # An interface takes only one XDP program, and Cilium may want it.
  hook: tc
  maxFlows: 262144
  # Keep the pod's terminationGracePeriodSeconds above this.
  shutdownTimeout: 10s
kubernetes:
  # Put spare addresses of the nodes' network here. No other host, and no DHCP server, may use them.
  addresses: [10.0.0.200-10.0.0.250]
  leaseNamespace: lbd-gateway
  gateways: {}
  # Remove this if another controller, such as MetalLB, serves the Services that name no class.
  loadBalancers: {}
