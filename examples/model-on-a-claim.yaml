# A model that never touches the hub. The folder holds config.json, the tokenizer and the weights,
# and must be readable by uid 2000 or gid 0.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: tuned
spec:
  model:
    pvc:
      claimName: models
      path: support-bot/v3
  context:
    maxTokens: 8192
