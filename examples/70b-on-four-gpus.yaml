# A 70B model, unquantised, sharded over four H100s of one node. Ullage finds the count itself,
# since two do not seat 32 users. The model is gated: see gated-model.yaml.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: llama-70b}
spec:
  model:
    id: meta-llama/Llama-3.3-70B-Instruct
    tokenSecretRef: {name: hub-token}
  context: {maxTokens: 8192}
  capacity: {concurrentRequests: 32}
  gpu: {products: [H100]}
