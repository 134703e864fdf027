# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: ullage
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Gateways and the Jobs that read models run this image in the model's namespace, so Secrets of
# these names must exist there too.
imagePullSecrets: []

# Serve this namespace only. Default: the whole cluster.
watchNamespace: ""

# How engines and facts Jobs reach the model hub. A change here rolls the models that use the hub.
hub:
  # A mirror, such as https://hub.example.com.
  endpoint: ""
  # Without credentials, since it is copied into pods. Put those in an LLMDeployment's engine.env.
  proxy: ""
  noProxy: ""
  # PEM certificates that replace the images' own trust store: --set-file hub.caBundle=ca.pem
  caBundle: ""

resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 512Mi

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
