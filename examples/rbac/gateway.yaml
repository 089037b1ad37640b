# Only for kubernetes.gateways, as the user "lbd". It needs addresses.yaml too. In a pod,
# name its service account under subjects instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lbd-gateway}
rules:
  # A rule for a kind whose CRD is not installed does no harm.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes,
      referencegrants, backendtlspolicies]
    verbs: [list, watch]
  # lbd writes only the statuses, and never a spec.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status,
      tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
  - {apiGroups: [gateway.networking.x-k8s.io], resources: [xbackendtrafficpolicies], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.x-k8s.io], resources: [xbackendtrafficpolicies/status], verbs: [patch]}
  # Only for a GatewayClass's SupportedVersion condition.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  # Listeners admit routes by their namespaces' labels.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # These give the routes their backends.
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # Without this, problems show only in the statuses and in `lbd status`.
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  # Only for the CAs of a BackendTLSPolicy, or of client certificates.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  # Only for certificates and CAs. RBAC cannot select by type, so this lets lbd read EVERY SECRET IN THE CLUSTER.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lbd-gateway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbd-gateway}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: lbd}
