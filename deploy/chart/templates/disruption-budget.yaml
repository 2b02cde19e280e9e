{{- if gt (int .Values.server.replicas) 1 }}
{{- $labels := include "dueline.labels" (list . "server") }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "dueline.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
