{{/* These defaults are not in values.yaml, where Helm would merge them into everyone's models and keys. */}}
{{- define "gateway.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if not (or $config.models $config.backends) -}}
  {{- $_ := set $config "backends" (dict "built-in" (dict "type" "embedded")) -}}
  {{- $_ := set $config "models" (dict "smollm2" (dict "targets" (list "built-in"))) -}}
{{- end -}}
{{- if not (or $config.keys $config.database $config.oidc $config.server.allow_anonymous) -}}
  {{- $_ := set $config "keys" (dict "first" (dict "key" "${GATEWAY_KEY}" "admin" true)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* The settings that a running gateway cannot reload. */}}
{{- define "gateway.restartChecksum" -}}
{{- $fixed := pick .Values.config.server "host" "port" "workers" "admin_host" "admin_port" "grpc" "tls" -}}
{{- with include "gateway.databaseUrl" . }}{{ $_ := set $fixed "database" . }}{{ end -}}
{{- $fixed | toJson | sha256sum -}}
{{- end -}}

{{/* Empty without a database. */}}
{{- define "gateway.databaseUrl" -}}
{{- with .Values.config.database }}{{ if kindIs "map" . }}{{ .url }}{{ else }}{{ . }}{{ end }}{{ end -}}
{{- end -}}

{{/* Empty without gRPC, or on a unix socket. */}}
{{- define "gateway.grpcPort" -}}
{{- $address := .Values.config.server.grpc | default "unix:" -}}
{{- if not (hasPrefix "unix:" $address) }}{{ splitList ":" $address | last }}{{ end -}}
{{- end -}}

{{/* The pause, the drain, and 10 s to exit. */}}
{{- define "gateway.gracePeriod" -}}
{{- $drain := toString .Values.config.server.drain | nospace -}}
{{- if regexMatch "^[0-9.]+$" $drain }}{{ $drain = printf "%ss" $drain }}{{ end -}}
{{- $step := "[0-9]*[.]?[0-9]+(ms|s|m|h|d)" -}}
{{- if not (regexMatch (printf "^(%s)+$" $step) $drain) -}}
  {{- fail "config.server.drain must be a plain duration, such as 30s or 1m30s: the pods' grace period is derived from it." -}}
{{- end -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 -}}
{{- $seconds := addf .Values.preStopSeconds 10 -}}
{{- range regexFindAll $step $drain -1 -}}
  {{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- ceil $seconds | int -}}
{{- end -}}
