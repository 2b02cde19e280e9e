{{- include "dueline.check" . -}}
{{- $name := include "dueline.name" . }}
{{- $labels := include "dueline.labels" (list . "server") }}
{{- $postgresql := .Values.postgresql.secretName }}
{{- $tls := .Values.tls }}
apiVersion: apps/v1
{{- /* A StatefulSet never has two pods on the file, and its volume outlives the release. */}}
kind: {{ if $postgresql }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.server.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  {{- if $postgresql }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  serviceName: {{ $name }}
  {{- /* With the default policy, a pod that never became ready would block the update that mends it. */}}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.sqlite.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.sqlite.size }}
  {{- end }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with .Values.server.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "dueline.pod" (list . .Values.server) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: server
          image: {{ include "dueline.image" . | quote }}
          {{- include "dueline.container" .Values.server | nindent 10 }}
          command: [dueline, serve]
          args:
            - --auth
            - "--listen={{ .Values.listenHost }}:7717"
            - "--http={{ .Values.listenHost }}:7718"
            {{- $host := include "dueline.host" . }}
            {{- range list $name (trimSuffix ".svc" $host) $host (print $host ".cluster.local") }}
            - --http-host={{ . }}
            {{- end }}
            {{- if $tls.plaintext }}
            - --plaintext
            {{- else }}
            - --tls-cert=/etc/dueline/tls/tls.crt
            - --tls-key=/etc/dueline/tls/tls.key
            {{- end }}
            {{- if $tls.clientCaSecretName }}
            - --tls-client-ca=/etc/dueline/client-ca/ca.crt
            {{- end }}
            {{- range .Values.server.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: DUELINE_DB
              {{- if $postgresql }}
              valueFrom:
                secretKeyRef: {name: {{ quote $postgresql }}, key: url}
            - name: DUELINE_WAKEUP_DB
              valueFrom:
                secretKeyRef: {name: {{ quote $postgresql }}, key: wakeup-url, optional: true}
              {{- else }}
              value: /data/dueline.db
              {{- end }}
            {{- range .Values.server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7717}
            - {name: http, containerPort: 7718}
          {{- $health := printf "httpGet: {path: /healthz, port: http, scheme: %s}" (ternary "HTTP" "HTTPS" $tls.plaintext) }}
          {{- /* A kubelet has no certificate to show. */}}
          {{- if $tls.clientCaSecretName }}{{ $health = "tcpSocket: {port: http}" }}{{ end }}
          {{- /* The ports open only when the database is migrated, which this allows an hour for. */}}
          startupProbe:
            {{ $health }}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 1800
          readinessProbe:
            {{ $health }}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- /* Health stays out of liveness, as a restart does not mend a database. */}}
          livenessProbe:
            tcpSocket: {port: http}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $postgresql }}
            - {name: data, mountPath: /data}
            {{- else }}
            {{- /* For the authority that `sslrootcert` names in the URL. */}}
            - {name: postgresql, mountPath: /etc/dueline/postgresql, readOnly: true}
            {{- end }}
            {{- if $tls.secretName }}
            - {name: tls, mountPath: /etc/dueline/tls, readOnly: true}
            {{- end }}
            {{- if $tls.clientCaSecretName }}
            - {name: client-ca, mountPath: /etc/dueline/client-ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $postgresql }}
        - name: postgresql
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with $tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with $tls.clientCaSecretName }}
        - name: client-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
