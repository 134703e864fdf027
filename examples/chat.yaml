# A whole deployment. Clients reach it at http://chat/v1 in its namespace.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: chat
spec:
  model:
    id: Qwen/Qwen3-8B
  context:
    maxTokens: 8192
  autoscaling:
    minReplicas: 1
    maxReplicas: 4
