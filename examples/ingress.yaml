# Ports 80 and 443 of one virtual address, routed by the cluster's Ingresses of
# the class "lbd". Their Services become the pools, so this node needs a route to
# the pods' addresses.
version: 1
# rbac/ingress.yaml has the rights that this kubeconfig needs.
kubernetes: {kubeconfig: lbd.conf}
services:
  - name: http
    listen: 10.0.0.100:80
    l7:
      # To take over ingress-nginx's Ingresses unchanged, write "nginx".
      ingress: {class: lbd}
  - name: https
    listen: 10.0.0.100:443
    l7:
      ingress: {class: lbd}
      # The certificates come from the Ingresses' Secrets.
      tls: {}
