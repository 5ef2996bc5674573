apiVersion: v1
kind: Pod
metadata: {name: debug, labels: {app: debug}}
spec:
  nodeName: $node
  terminationGracePeriodSeconds: 0
  containers: [{name: main, image: $image, command: [sleep, '3600']}]
