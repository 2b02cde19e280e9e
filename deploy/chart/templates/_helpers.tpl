{{/* The name of the Service and of the servers. A StatefulSet's may have 52 characters. */}}
{{- define "dueline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dueline" .Release.Name) (contains "dueline" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "dueline.host" -}}
{{ include "dueline.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "dueline.image" -}}
{{- $repository := required "image.repository: give the image that you built from deploy/Dockerfile" .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The labels of one component, which also select its pods. Takes a list: the root, and its name. */}}
{{- define "dueline.labels" -}}
app.kubernetes.io/name: dueline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{/* What all pods have in common. Takes a list: the root, and the server's or a worker's values. */}}
{{- define "dueline.pod" -}}
{{- $own := last . -}}
automountServiceAccountToken: {{ not (empty $own.serviceAccountName) }}
{{- /* These would be variables that start with DUELINE_, as the options do. */}}
enableServiceLinks: false
{{- $secure := dict "runAsNonRoot" true "runAsUser" 7717 "runAsGroup" 7717 "fsGroup" 7717 "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $secure ($own.podSecurityContext | default dict) | toJson }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick $own "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What all containers have in common. Takes the server's or a worker's values. */}}
{{- define "dueline.container" -}}
{{- $secure := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext: {{ mergeOverwrite $secure (.securityContext | default dict) | toJson }}
{{- range $field, $value := pick . "resources" "envFrom" }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{/* Refuses values that are unsafe, or that have two readings. */}}
{{- define "dueline.check" -}}
{{- $tls := .Values.tls -}}
{{- if eq (empty $tls.secretName) (not $tls.plaintext) -}}
{{- fail "tls: give either secretName, or plaintext: true if a service mesh encrypts the tokens" -}}
{{- end -}}
{{- if and $tls.plaintext $tls.clientCaSecretName -}}
{{- fail "tls.clientCaSecretName: needs tls.secretName in place of tls.plaintext" -}}
{{- end -}}
{{- if and (gt (int .Values.server.replicas) 1) (not .Values.postgresql.secretName) -}}
{{- fail "server.replicas: SQLite takes one server; for more, give postgresql.secretName" -}}
{{- end -}}
{{- range $name, $worker := .Values.workers -}}
{{- if ne (empty $tls.clientCaSecretName) (empty $worker.clientCertSecretName) -}}
{{- fail (printf "workers.%s.clientCertSecretName: give both this and tls.clientCaSecretName, or neither" $name) -}}
{{- end -}}
{{- end -}}
{{- end }}
