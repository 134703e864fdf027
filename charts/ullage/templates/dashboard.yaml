{{- $settings := .Values.monitoring.dashboard }}
{{- if $settings.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ullage.monitoringMetadata" (list . $settings "dashboard") | nindent 2 }}
  {{- with $settings.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  ullage.json: |
    {{- .Files.Get "dashboards/ullage.json" | trim | nindent 4 }}
{{- end }}
