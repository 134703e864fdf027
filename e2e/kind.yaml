# One schedulable node. The tests give it NVIDIA's labels and a GPU capacity themselves.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
