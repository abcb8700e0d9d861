# Starts each flow run as a Job, from deploy/job-template.json. It creates the work pool if there is none.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-worker
spec:
  selector:
    matchLabels: {app: prefect-worker}
  template:
    metadata:
      labels: {app: prefect-worker}
    spec:
      serviceAccountName: prefect-worker
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: worker
          image: ctsid
          command: [prefect, worker, start, --pool, ctsid, --with-healthcheck, --install-policy, never]
          args: [--type, kubernetes, --base-job-template, deploy/job-template.json]
          envFrom:
            - configMapRef: {name: ctsid-common}
          env:
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: ctsid, key: PREFECT_AUTH}}
            - {name: PREFECT_WORKER_WEBSERVER_HOST, value: 0.0.0.0}
            - {name: PREFECT_WORKER_WEBSERVER_PORT, value: "8080"}
            # Without these two, the worker would write the password into every Job.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME, value: ctsid}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY, value: PREFECT_AUTH}
            # Without this, it would need to watch the whole cluster.
            - name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports: [{name: health, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /health, port: health}
            failureThreshold: 30
          # After an outage of the server, the worker may take two minutes to poll it again.
          livenessProbe:
            exec: {command: [python, deploy/worker_alive.py]}
            timeoutSeconds: 15
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prefect-worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: prefect-worker
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: prefect-worker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: prefect-worker}
subjects:
  - {kind: ServiceAccount, name: prefect-worker}
