{{/* Short enough for the suffixes that this chart and a StatefulSet add. */}}
{{- define "kiln.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-kiln") (contains "kiln" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "kiln.selector" -}}
app.kubernetes.io/name: kiln
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kiln.labels" -}}
{{ include "kiln.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "kiln.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (print (include "kiln.name" .) "-tls") }}
{{- end }}

{{- define "kiln.tokensSecret" -}}
{{ .Values.tokens.existingSecret | default (print (include "kiln.name" .) "-tokens") }}
{{- end }}

{{- define "kiln.metricsSecret" -}}
{{ .Values.metrics.existingSecret | default (print (include "kiln.name" .) "-metrics") }}
{{- end }}

{{- define "kiln.serverName" -}}
{{ .Values.tls.serverName | default (printf "%s.%s.svc" (include "kiln.name" .) .Release.Namespace) }}
{{- end }}

{{/* kilnd exits at most 5 s after its grace period. */}}
{{- define "kiln.terminationSeconds" -}}
{{ add .Values.drain.delaySeconds .Values.drain.graceSeconds 10 }}
{{- end }}

{{- define "kiln.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* Takes the user's number. */}}
{{- define "kiln.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
fsGroup: {{ . }}
seccompProfile:
  type: RuntimeDefault
{{- end }}
