# Each hook leaves an object behind, by which a test sees that it has run.
{{- range $hook := list "pre-install" "post-upgrade" "post-rollback" "pre-delete" }}
---
metadata:
  name: {{ $hook }}
  annotations: {helm.sh/hook: {{ $hook }}}
{{- if $.Values.hookImage }}
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: hook, image: {{ $.Values.hookImage | quote }}, command: ['true']}
{{- else }}
apiVersion: v1
kind: ConfigMap
{{- end }}
{{- end }}
