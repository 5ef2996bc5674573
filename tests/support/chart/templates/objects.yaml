{{- if hasPrefix "weak" (.Values.password | default "") }}
{{- fail (printf "%s is too weak" .Values.password) }}
{{- end }}
apiVersion: example.test/v1
kind: Gadget
metadata: {name: web}
spec: {version: {{ .Chart.Version | quote }}}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: {{ .Values.password | default "" | quote }}}
{{- if .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: web}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
{{- end }}
{{- if .Values.image }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: web, image: {{ .Values.image | quote }}, command: [sleep, '9999']}
{{- end }}
