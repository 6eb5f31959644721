# MLflow and the workers' gradient traffic have no authentication, so only this namespace may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: own-namespace
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    # The KubeRay operator asks the head about jobs. That port needs Ray's token.
    - ports:
        - {port: 8265}
