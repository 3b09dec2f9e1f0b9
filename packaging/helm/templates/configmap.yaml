apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "restante.metadata" . | nindent 2 }}
data:
  restante.toml: {{ .Values.config | toJson }}
