apiVersion: v1
kind: Namespace
metadata:
  name: lbd-gateway
  # No stricter level allows the host's network.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: lbd, namespace: lbd-gateway}
spec:
  # A node has room for one lbd. While its pod is replaced, the kernel forwards, but proxied connections are refused.
  minReadySeconds: 15
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: lbd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lbd}
    spec:
      serviceAccountName: lbd
      nodeSelector: {lbd/gateway: "true"}
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 30
      securityContext:
        # Kubernetes gives a capability only to user 0.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lbd
          image: lbd
          args: [run]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN, NET_RAW]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # SELinux lets no ordinary container load BPF programs or write to the host's directories.
            seLinuxOptions: {type: spc_t}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9180, path: /readyz}
            periodSeconds: 2
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9180, path: /livez}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/lbd, readOnly: true}
            - {name: state, mountPath: /var/lib/lbd}
            - {name: pins, mountPath: /run/lbd-bpf}
      volumes:
        - {name: config, configMap: {name: lbd}}
        # This holds the last objects with their keys, and the node's name in the election of the holder.
        - name: state
          hostPath: {path: /var/lib/lbd-gateway, type: DirectoryOrCreate}
        # The data path is pinned in the host's bpffs, and outlives the pod.
        - name: pins
          hostPath: {path: /sys/fs/bpf/lbd-gateway, type: DirectoryOrCreate}
