{{- $tls := .Values.tls }}
{{- $hasOwnCa := and $tls.secretName $tls.caKey }}
{{- range $name, $worker := .Values.workers }}
{{- $labels := include "dueline.labels" (list $ (print "worker-" $name)) }}
{{- $grace := dig "graceSeconds" 20 $worker | int }}
{{- $hasProbes := dig "probes" true $worker }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dueline.name" $ }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if hasKey $worker "replicas" }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with $worker.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "dueline.pod" (list $ $worker) | nindent 6 }}
      {{- /* After its grace, a worker needs this long to hand back its runs and store its results. */}}
      terminationGracePeriodSeconds: {{ add $grace 10 }}
      containers:
        - name: worker
          image: {{ $worker.image | default (include "dueline.image" $) | quote }}
          {{- include "dueline.container" $worker | nindent 10 }}
          command: {{ toJson $worker.command }}
          env:
            - {name: DUELINE_ADDRESS, value: "{{ include "dueline.host" $ }}:7717"}
            - {name: DUELINE_GRACE, value: "{{ $grace }}s"}
            - name: DUELINE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $worker.tokenSecretName }}, key: token}
            {{- if $tls.secretName }}
            - {name: DUELINE_TLS, value: "1"}
            {{- with $tls.serverName }}
            - {name: DUELINE_TLS_SERVER_NAME, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- if $hasOwnCa }}
            - {name: DUELINE_TLS_CA, value: /etc/dueline/ca/ca.crt}
            {{- end }}
            {{- if $worker.clientCertSecretName }}
            - {name: DUELINE_TLS_CLIENT_CERT, value: /etc/dueline/client/tls.crt}
            - {name: DUELINE_TLS_CLIENT_KEY, value: /etc/dueline/client/tls.key}
            {{- end }}
            {{- if $hasProbes }}
            - {name: DUELINE_HEALTH_ADDRESS, value: "{{ $.Values.listenHost }}:7719"}
            {{- end }}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          {{- if $hasProbes }}
          ports:
            - {name: health, containerPort: 7719}
          {{- /* The port opens only when the application's modules have been imported. */}}
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
            failureThreshold: 12
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $hasOwnCa }}
            - {name: ca, mountPath: /etc/dueline/ca, readOnly: true}
            {{- end }}
            {{- if $worker.clientCertSecretName }}
            - {name: client, mountPath: /etc/dueline/client, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $hasOwnCa }}
        {{- /* Only the authority is mounted, and never the server's key. */}}
        - name: ca
          secret:
            secretName: {{ quote $tls.secretName }}
            items: [{key: {{ quote $tls.caKey }}, path: ca.crt}]
        {{- end }}
        {{- with $worker.clientCertSecretName }}
        - name: client
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
{{- end }}
