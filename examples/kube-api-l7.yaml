# Three kube-apiservers whose load is even again after a roll, watches included.
# lbd ends the TLS of clients in 10.1.0.0/16 and balances each of their requests.
# The kernel forwards all others, with their TLS untouched.
version: 1
# lbd watches Leases on the pool's own servers, and not through its virtual address.
# rbac/ has the rights that this kubeconfig needs.
kubernetes: {kubeconfig: lbd.conf, pool: apiservers}
services:
  - name: kube-api
    listen: 10.0.0.100:6443
    pool: apiservers
    balance: least-conn
    l7:
      select: {sources: [10.1.0.0/16]}
      # While lbd is down, the kernel forwards these clients too. Like all others, they
      # then need 10.0.0.100 in the apiservers' own certificates.
      fallback: passthrough
      tls:
        # For 10.0.0.100, and signed by the CA that clients already trust.
        certificates: [{certFile: pki/lbd.crt, keyFile: pki/lbd.key}]
        # The apiservers' --client-ca-file.
        clientCAFile: pki/ca.crt
      moveWatches: true
pools:
  - name: apiservers
    # Each name is the server's host name, which its Lease is labelled with.
    backends:
      - {name: cp-1, address: 10.0.0.11:6443}
      - {name: cp-2, address: 10.0.0.12:6443}
      - {name: cp-3, address: 10.0.0.13:6443}
    tls:
      caFile: pki/ca.crt
      serverName: kubernetes
      # Whoever holds this key can act as any user: guard it as a cluster admin's.
      certFile: pki/front-proxy-client.crt
      keyFile: pki/front-proxy-client.key
    identity: front-proxy
    health: {path: /readyz}
    lease: {selector: apiserver.kubernetes.io/identity=kube-apiserver}
