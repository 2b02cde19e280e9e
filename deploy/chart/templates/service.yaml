{{- $labels := include "dueline.labels" (list . "server") }}
{{- $plaintext := .Values.tls.plaintext }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dueline.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 7717, targetPort: grpc, appProtocol: {{ ternary "grpc" "tls" $plaintext }}}
    - {name: http, port: 7718, targetPort: http, appProtocol: {{ ternary "http" "https" $plaintext }}}
