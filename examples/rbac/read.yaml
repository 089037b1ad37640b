# All that lbd needs to follow the cluster, as the user "lbd". In a pod, name its
# service account under subjects instead.

# For the lease key, in lease.namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lbd-read-leases, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lbd-read-leases, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lbd-read-leases}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: lbd}
---
# For the endpoints key, in endpoints.namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lbd-read-endpoints, namespace: default}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lbd-read-endpoints, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lbd-read-endpoints}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: lbd}
