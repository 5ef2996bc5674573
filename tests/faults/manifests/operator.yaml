# Like a network operator, it tolerates every taint, so it comes back after each eviction.
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      nodeSelector: {kubernetes.io/hostname: $node}
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers: [{name: main, image: $image, command: [sleep, '3600']}]
