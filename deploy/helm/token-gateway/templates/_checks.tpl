{{/* Mistakes that the gateway cannot see from inside one pod. */}}
{{- define "gateway.checks" -}}
{{- $config := .Values.config -}}
{{- $most := .Values.autoscaling.enabled | ternary .Values.autoscaling.maxReplicas .Values.replicas | int -}}
{{- range $name, $key := $config.keys -}}
  {{- range kindIs "slice" $key.key | ternary $key.key (list $key.key) -}}
    {{- include "gateway.requireVariable" (list (printf "keys.%s.key" $name) .) -}}
  {{- end -}}
{{- end -}}
{{- range $section, $entries := pick $config "keys" "teams" -}}
  {{- range $name, $entry := $entries -}}
    {{- if and (gt $most 1) $entry (or $entry.limits $entry.model_limits $entry.budget) (not $config.store) -}}
      {{- fail (printf "config.%s.%s has limits, and each of %d replicas would allow them in full. Set config.store.url to a Redis or Valkey server, or run one replica." $section $name $most) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- with include "gateway.databaseUrl" . -}}
  {{- include "gateway.requireVariable" (list "database" (regexFind "://[^/@]*:[^@]+@|password=[^&]*" .)) -}}
  {{- if not (regexMatch "^((?i)postgres|[$][{])" .) -}}
    {{- fail "config.database must be a postgresql:// URL, since a pod's files do not outlive it." -}}
  {{- else if and (gt $most 1) (not $config.store) -}}
    {{- fail (printf "config.database lets keys get limits at run time, and each of %d replicas would allow them in full. Set config.store.url to a Redis or Valkey server, or run one replica." $most) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $backend := $config.backends -}}
  {{- include "gateway.requireVariable" (list (printf "backends.%s.api_key" $name) $backend.api_key) -}}
  {{- if and (gt $most 1) (or $backend.max_concurrent $backend.limits) (not $config.store) -}}
    {{- fail (printf "config.backends.%s has max_concurrent or limits, and each of %d replicas would allow them in full. Set config.store.url to a Redis or Valkey server, or run one replica." $name $most) -}}
  {{- end -}}
{{- end -}}
{{- with $config.store -}}
  {{- include "gateway.requireVariable" (list "store.url" (regexFind "://[^/@]*:[^@]+@" (toString .url))) -}}
{{- end -}}
{{- end -}}

{{- define "gateway.requireVariable" -}}
{{- if and (last .) (not (contains "${" (toString (last .)))) -}}
  {{- fail (printf "config.%s would put a secret in a ConfigMap. Write ${NAME}, and keep NAME in a Secret under secrets.env." (first .)) -}}
{{- end -}}
{{- end -}}
