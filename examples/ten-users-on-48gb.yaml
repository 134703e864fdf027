# Refused on one L40S: the card holds the 26 GB of weights, but not ten 4,096-token users.
# Status names the changes that would seat ten. With no cluster:
#   ullage plan -f examples/ten-users-on-48gb.yaml
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: ten-users
spec:
  model:
    id: meta-llama/Llama-2-13b-hf
    dtype: float16
    tokenSecretRef:
      name: hub-token
  context:
    maxTokens: 4096
  capacity:
    concurrentRequests: 10
  gpu:
    products: [L40S]
    count: 1
