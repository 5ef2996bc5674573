# Rules that sites commonly have, here in the namespace that the checks use.
apiVersion: v1
kind: ResourceQuota
metadata: {name: site, namespace: kube-system}
spec:
  hard: {requests.cpu: '4', requests.memory: 4Gi, limits.memory: 4Gi}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: site}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ['', apps, batch], apiVersions: [v1], operations: [CREATE], resources: [pods, deployments, jobs]}
  variables:
    - {name: pod, expression: "object.kind == 'Pod' ? object.spec : object.spec.template.spec"}
  validations:
    - expression: "!has(variables.pod.nodeName)"
    - expression: "!has(variables.pod.tolerations) || variables.pod.tolerations.all(t, has(t.key))"
    - expression: "variables.pod.containers.all(c, has(c.resources.limits) && has(c.resources.requests))"
    - expression: "variables.pod.serviceAccountName != 'default'"
    - expression: "'app.kubernetes.io/name' in object.metadata.labels"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: site}
spec:
  policyName: site
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
