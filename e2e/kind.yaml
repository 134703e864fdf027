# One schedulable node. The tests give it NVIDIA's labels and a GPU capacity themselves.
# The node's image is the one that the pinned kind (e2e/testbed/tools.py) names by digest.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
