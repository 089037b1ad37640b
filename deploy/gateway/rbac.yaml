# examples/rbac/addresses.yaml and load-balancers.yaml say what each right is for.
apiVersion: v1
kind: ServiceAccount
metadata: {name: lbd, namespace: lbd-gateway}
---
# The Leases are in lbd's own namespace, so no admission policy has to protect those of others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lbd-addresses, namespace: lbd-gateway}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lbd-addresses, namespace: lbd-gateway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lbd-addresses}
subjects:
  - {kind: ServiceAccount, name: lbd, namespace: lbd-gateway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lbd-service-controller}
rules:
  - {apiGroups: [""], resources: [services, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lbd-service-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbd-service-controller}
subjects:
  - {kind: ServiceAccount, name: lbd, namespace: lbd-gateway}
