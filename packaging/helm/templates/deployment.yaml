{{- $isShared := .Values.secrets.ledgerUrl.name }}
{{- if and (not $isShared) (or (gt (int .Values.replicas) 1) .Values.rollingUpdate) }}
{{- fail "a SQLite ledger is for one pod at a time; for replicas or rollingUpdate, name a PostgreSQL ledger in secrets.ledgerUrl" }}
{{- end }}
{{- $_ := required "name the Secret with the broker's URL in secrets.amqpUrl.name" .Values.secrets.amqpUrl.name }}
{{- $variables := dict
  "amqpUrl" "RESTANTE_DESK_AMQP_URL_FILE"
  "managementUrl" "RESTANTE_DESK_MANAGEMENT_URL_FILE"
  "ledgerUrl" "RESTANTE_LEDGER_URL_FILE"
  "oidcClientSecret" "RESTANTE_OIDC_CLIENT_SECRET_FILE" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "restante.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ ternary "RollingUpdate" "Recreate" .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "restante.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "restante.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # A new configuration replaces the pods.
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # Their variables could begin with RESTANTE_.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: restante
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.extraArgs "attach" | toJson }}
          env:
            - { name: RESTANTE_CONFIG, value: /etc/restante/restante.toml }
            # The volume's own directory belongs to root.
            - { name: RESTANTE_DATA, value: /var/lib/restante/data }
            - { name: RESTANTE_HTTP, value: "0.0.0.0:15672" }
            # The image sets it for `serve`.
            - { name: RESTANTE_AMQP, value: "" }
            - { name: TMPDIR, value: /tmp }
            {{- with .Values.publicUrl }}
            - { name: RESTANTE_HTTP_PUBLIC_URL, value: {{ quote . }} }
            {{- end }}
            {{- range $file, $secret := .Values.secrets }}
            {{- if $secret.name }}
            - { name: {{ get $variables $file }}, value: /run/restante-secrets/{{ $file }} }
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 15672 }
          # The port opens once the ledger's format is up to date, which takes minutes for a large one.
          startupProbe:
            httpGet: { path: /api/v1/live, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: { path: /api/v1/live, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /api/v1/health, port: http }
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/restante, readOnly: true }
            - { name: secrets, mountPath: /run/restante-secrets, readOnly: true }
            {{- range $number, $name := .Values.extraSecrets }}
            - { name: secret-{{ $number }}, mountPath: /run/restante/{{ $name }}, readOnly: true }
            {{- end }}
            - { name: data, mountPath: /var/lib/restante }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: {{ include "restante.name" . }} }
        - name: secrets
          projected:
            sources:
              {{- range $file, $secret := .Values.secrets }}
              {{- if $secret.name }}
              - secret:
                  name: {{ quote $secret.name }}
                  items: [{ key: {{ quote $secret.key }}, path: {{ $file }} }]
              {{- end }}
              {{- end }}
        {{- range $number, $name := .Values.extraSecrets }}
        - name: secret-{{ $number }}
          secret: { secretName: {{ quote $name }} }
        {{- end }}
        - name: data
          {{- if $isShared }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "restante.name" .) | quote }}
          {{- end }}
        - name: tmp
          emptyDir: {}
