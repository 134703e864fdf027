# A gated model whose weights and compile cache outlive its pods. First:
#   kubectl create secret generic hub-token --from-literal=token=hf_...
# and a claim named model-cache of about 40Gi, ReadWriteMany for more than one replica.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: llama
spec:
  model:
    id: meta-llama/Llama-3.1-8B-Instruct
    tokenSecretRef:
      name: hub-token
    cache:
      claimName: model-cache
  context:
    maxTokens: 16384
    typicalTokens: 2000
  capacity:
    concurrentRequests: 32
