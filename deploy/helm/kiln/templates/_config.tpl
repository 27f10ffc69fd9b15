{{/*
Takes (list $ SECRET KEY EXISTING). Gives the token that the cluster has there, or else a new one if
the Secret is the chart's own. A new one is remembered, since several templates need it.
*/}}
{{- define "kiln.token" -}}
{{- $root := first . }}{{ $secret := index . 1 }}{{ $key := index . 2 }}
{{- $stored := dig "data" $key "" (lookup "v1" "Secret" $root.Release.Namespace $secret) | b64dec }}
{{- if trim $stored }}
  {{- $stored }}
{{- else if last . }}
  {{- fail (printf "cannot read %q in the Secret %s. Create it first; or, where the chart is rendered with no cluster, give the token's hash in tenants.NAME.tokens or metrics.tokenHash" $key $secret) }}
{{- else }}
  {{- $memo := print "made/" $secret "/" $key }}
  {{- if not (hasKey $root.Values $memo) }}
    {{- $_ := set $root.Values $memo (print "kiln_" (randBytes 32 | sha256sum)) }}
  {{- end }}
  {{- get $root.Values $memo }}
{{- end }}
{{- end }}

{{/* JSON: the token of each tenant that lists no hashes. */}}
{{- define "kiln.tenantTokens" -}}
{{- $tokens := dict }}
{{- range $name, $tenant := .Values.tenants | default (dict "default" dict) }}
  {{- if not (hasKey ($tenant | default dict) "tokens") }}
    {{- $place := list $ (include "kiln.tokensSecret" $) $name $.Values.tokens.existingSecret }}
    {{- $_ := set $tokens $name (include "kiln.token" $place | trim) }}
  {{- end }}
{{- end }}
{{- toJson $tokens }}
{{- end }}

{{- define "kiln.metricsToken" -}}
{{- $place := list . (include "kiln.metricsSecret" .) "password" .Values.metrics.existingSecret }}
{{- $token := include "kiln.token" $place }}
{{- if ne $token (trim $token) }}
  {{- fail "the password for /metrics has a space or a newline at one end, which Prometheus would send too; create the Secret with --from-literal" }}
{{- end }}
{{- $token }}
{{- end }}

{{/* Helm's toToml would write whole numbers as floats. JSON's scalars and lists are TOML's too. */}}
{{- define "kiln.table" -}}
{{- range $key, $value := . }}
{{ toJson $key }} = {{ toJson $value }}
{{- end }}
{{- end }}

{{- define "kiln.config" -}}
{{- if and .Values.metrics.tokenHash (not .Values.metrics.existingSecret) }}
  {{- fail "metrics.tokenHash is the hash of the password in metrics.existingSecret; set both" }}
{{- end -}}
listen = "0.0.0.0:7450"
metrics_listen = "0.0.0.0:9450"
metrics_tokens = ["{{ or .Values.metrics.tokenHash (print "sha256:" (include "kiln.metricsToken" . | sha256sum)) }}"]
cache_dir = "/var/cache/kiln"
shutdown_grace = "{{ int .Values.drain.graceSeconds }}s"
require_gpu = {{ gt (int .Values.gpu.count) 0 }}
{{- include "kiln.table" (omit .Values.settings "limits" "defaults") }}
{{- range $name, $table := pick .Values.settings "limits" "defaults" }}

[{{ $name }}]
{{- include "kiln.table" $table }}
{{- end }}
{{- if .Values.tls.enabled }}

[tls]
certificate = "/etc/kiln-tls/tls.crt"
key = "/etc/kiln-tls/tls.key"
{{- end }}
{{- $tokens := include "kiln.tenantTokens" . | fromJson }}
{{- range $name, $tenant := .Values.tenants | default (dict "default" dict) }}

[tenants.{{ toJson $name }}]
{{- with get $tokens $name }}
tokens = ["sha256:{{ sha256sum . }}"]
{{- end }}
{{- include "kiln.table" $tenant }}
{{- end }}
{{- end }}
