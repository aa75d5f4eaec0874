apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gateway.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/needs-restart: {{ include "gateway.restartChecksum" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "gateway.name" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "gateway.gracePeriod" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: gateway
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/gateway/gateway.yaml]
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.secrets.env }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.config.server.port }}}
            - {name: metrics, containerPort: {{ .Values.config.server.admin_port }}}
            {{- with include "gateway.grpcPort" . }}
            - {name: grpc, containerPort: {{ . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /ready, port: http{{ if .Values.config.server.tls }}, scheme: HTTPS{{ end }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ divf .Values.startupSeconds 2 | ceil | int }}
          readinessProbe:
            httpGet: {path: /ready, port: http{{ if .Values.config.server.tls }}, scheme: HTTPS{{ end }}}
            periodSeconds: 5
            timeoutSeconds: 3
          # Patient, since a restart cuts every stream of a pod that may only be busy.
          livenessProbe:
            httpGet: {path: /health, port: http{{ if .Values.config.server.tls }}, scheme: HTTPS{{ end }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # After SIGTERM new requests get 503, so the pod must be out of rotation by then.
            preStop:
              exec:
                command: [sleep, {{ quote .Values.preStopSeconds }}]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a subPath would never be updated.
            - {name: config, mountPath: /etc/gateway, readOnly: true}
            - {name: cache, mountPath: /var/cache/gateway}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $name := .Values.secrets.files }}
            - {name: secret-{{ $index }}, mountPath: /etc/gateway-secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "gateway.name" . }}}
        - name: cache
          emptyDir: {sizeLimit: {{ .Values.cache.sizeLimit }}}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        {{- range $index, $name := .Values.secrets.files }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gateway.selector" . | nindent 14 }}
      {{- range $name, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $name }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
