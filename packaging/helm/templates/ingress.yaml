{{- with .Values.ingress }}
{{- if .enabled }}
{{- $url := required "an Ingress needs publicUrl, such as https://ops.example/restante/" $.Values.publicUrl | urlParse }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "restante.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - hosts: [{{ lower $url.hostname | quote }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ lower $url.hostname | quote }}
      http:
        paths:
          - path: {{ trimSuffix "/" $url.path | default "/" | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "restante.name" $ }}
                port: { name: http }
{{- end }}
{{- end }}
