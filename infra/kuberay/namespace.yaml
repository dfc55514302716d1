# Apply this first. See docs/deployment.md.
apiVersion: v1
kind: Namespace
metadata:
  name: conan-ray
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# A plain policy, since the RayCluster's own networkPolicy field is behind a feature gate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: conan-ray
  namespace: conan-ray
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: conan-ray
  policyTypes: [Ingress]
  ingress:
    # Ray and NCCL choose ports at random.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: conan-ray
    # The operator asks the dashboard how a job stands.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              app.kubernetes.io/component: kuberay-operator
      ports:
        - {protocol: TCP, port: 8265}
