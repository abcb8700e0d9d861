apiVersion: v1
kind: Service
metadata:
  name: prefect-server
spec:
  selector: {app: prefect-server}
  ports: [{name: api, port: 4200}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect-server
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-server
spec:
  # The server migrates the database and keeps its queues in memory, so two must never overlap.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect-server}
  template:
    metadata:
      labels: {app: prefect-server}
    spec:
      serviceAccountName: ctsid
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: server
          image: ctsid
          # A killed server's lock names a process id, which in a container the next server has too.
          command:
            - sh
            - -c
            - >-
              rm -f /var/lib/prefect/concurrency_leases/expirations.lock
              && exec prefect server start --host 0.0.0.0 --port 4200
          envFrom:
            - configMapRef: {name: ctsid-common}
            - configMapRef: {name: ctsid-server}
          env:
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: ctsid, key: PREFECT_AUTH}}
            - name: PREFECT_SERVER_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: ctsid, key: POSTGRES_PASSWORD}}
          ports: [{name: api, containerPort: 4200}]
          startupProbe:
            httpGet: {path: /api/health, port: api}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /api/ready, port: api}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /api/health, port: api}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /var/lib/prefect}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: prefect-server}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
