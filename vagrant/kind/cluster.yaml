# Three control-plane nodes whose apiservers stop gracefully. ./lab uses it.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: control-plane
  - role: control-plane
# Without an apiVersion, kind fits this patch to whichever one the node's kubeadm reads.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        shutdown-delay-duration: 10s
        shutdown-send-retry-after: "true"
        shutdown-watch-termination-grace-period: 5s
