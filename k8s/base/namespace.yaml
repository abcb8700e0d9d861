apiVersion: v1
kind: Namespace
metadata:
  name: ctsid
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# The account of every pod but the Prefect worker and its Jobs. It has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ctsid
automountServiceAccountToken: false
