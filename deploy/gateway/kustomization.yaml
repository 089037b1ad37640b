# lbd for Gateways and LoadBalancer Services, on each node that has the label lbd/gateway=true.
# docs/guides/gateway-api.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - daemonset.yaml
  - rbac.yaml
  # This needs Gateway API's CRDs. For Services alone, remove it, and the key gateways from lbd.yaml.
  - gateway-api.yaml
# The ConfigMap's name ends in a hash of the file, so applying a changed file replaces the pods.
configMapGenerator:
  - {name: lbd, namespace: lbd-gateway, files: [lbd.yaml]}
images:
  # Name the registry that you have pushed the image to, and its version.
  - {name: lbd, newName: localhost/lbd, newTag: VERSION}
