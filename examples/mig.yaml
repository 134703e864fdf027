# Half an H100. The plan is for the slice's memory, and the pod asks for one slice by the name that
# the node offers: nvidia.com/mig-3g.40gb under NVIDIA's mixed strategy, else nvidia.com/gpu.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: on-a-slice}
spec:
  model: {id: Qwen/Qwen3-8B}
  context: {maxTokens: 8192}
  gpu: {products: [H100-MIG-3g.40gb]}
