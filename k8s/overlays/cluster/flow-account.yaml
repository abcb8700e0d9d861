# The account of the flows' Jobs. It has no rights in the cluster. Bind a cloud role to it in place of S3 keys.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ctsid-flows
automountServiceAccountToken: false
