# Nothing enters or leaves a pod but DNS and what is listed below. Pods that run flows carry the label
# ctsid/role=driver; each overlay opens their way to its storage.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all-but-dns
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
# Within the namespace, the receiving side decides.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: send-within-namespace
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector: {matchLabels: {app: postgres}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: prefect-server}}}]
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect-server
spec:
  podSelector: {matchLabels: {app: prefect-server}}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: prefect-worker}}
        - podSelector: {matchLabels: {app: register-flows}}
        - podSelector: {matchLabels: {ctsid/role: driver}}
      ports: [{port: 4200}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-scheduler
spec:
  podSelector: {matchLabels: {app: dask-scheduler}}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: dask-worker}}
        - podSelector: {matchLabels: {ctsid/role: driver}}
      ports: [{port: 8786}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-worker
spec:
  podSelector: {matchLabels: {app: dask-worker}}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: dask-worker}}
        - podSelector: {matchLabels: {app: dask-scheduler}}
      ports: [{port: 8790}]
---
# The Kubernetes API has no label to select it by. Add its address here if you know it. Policies see the
# server's own port, which is 8443 in minikube and 16443 in MicroK8s.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect-worker
spec:
  podSelector: {matchLabels: {app: prefect-worker}}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}, {port: 6443}, {port: 8443}, {port: 16443}]
