# A policy that guards one Secret, and a webhook whose Service is gone.
apiVersion: v1
kind: Secret
metadata: {name: sealed}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sealed}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [UPDATE]}
  validations:
    - expression: object.metadata.name != 'sealed'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sealed}
spec: {policyName: sealed, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gone}
webhooks:
  - name: pods.example.test
    rules:
      - {apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    clientConfig:
      service: {namespace: default, name: gone}
    sideEffects: None
    admissionReviewVersions: [v1]
