apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: lbd}
spec:
  controllerName: github.com/lbd/lbd
---
# examples/rbac/gateway.yaml says what each right is for. They include reading EVERY SECRET IN THE CLUSTER.
# Gateways with infrastructure labels or annotations also need those in examples/rbac/gateway-services.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lbd-gateway-controller}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes,
      referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status,
      tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
  - {apiGroups: [gateway.networking.x-k8s.io], resources: [xbackendtrafficpolicies], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.x-k8s.io], resources: [xbackendtrafficpolicies/status], verbs: [patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, secrets, configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lbd-gateway-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbd-gateway-controller}
subjects:
  - {kind: ServiceAccount, name: lbd, namespace: lbd-gateway}
