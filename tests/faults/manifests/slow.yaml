# It starts on the node, and takes a while to be ready wherever it goes next.
apiVersion: apps/v1
kind: Deployment
metadata: {name: slow}
spec:
  selector: {matchLabels: {app: slow}}
  template:
    metadata: {labels: {app: slow}}
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$node]}]
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: $image
          command: [sleep, '3600']
          readinessProbe: {exec: {command: ['true']}, initialDelaySeconds: 25, periodSeconds: 2}
