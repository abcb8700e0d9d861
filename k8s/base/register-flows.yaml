# Fails, and is retried, until the server is up and the worker has created its pool.
apiVersion: batch/v1
kind: Job
metadata:
  name: register-flows
spec:
  backoffLimit: 12
  # A Job cannot be changed. Once this one is gone, the next `kubectl apply` registers the flows afresh.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {app: register-flows}
      annotations: {flow-image: ctsid}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: ctsid
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: register
          image: ctsid
          command: [python, deploy/register.py]
          envFrom:
            - configMapRef: {name: ctsid-common}
            - configMapRef: {name: ctsid-flows}
          env:
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: ctsid, key: PREFECT_AUTH}}
            - name: CTSID_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['flow-image']"}}
            - name: CTSID_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
