apiVersion: v1
kind: Service
metadata:
  name: dask-scheduler
spec:
  selector: {app: dask-scheduler}
  ports: [{name: tls, port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-scheduler
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: dask-scheduler}
  template:
    metadata:
      labels: {app: dask-scheduler}
    spec:
      serviceAccountName: ctsid
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: scheduler
          image: ctsid
          command: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
          args: [--host, $(POD_IP), --dashboard-address, "$(POD_IP):8787"]
          envFrom:
            - configMapRef: {name: ctsid-common}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: tls, containerPort: 8786}
            - {name: health, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: dask-tls, mountPath: /etc/dask-tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        - {name: dask-tls, secret: {secretName: ctsid-dask-tls, defaultMode: 288}}
---
# One process of one thread to a pod. Kubernetes restarts it, so Dask's nanny is not needed. Workers get
# their data from the driver, and hold no credentials but Dask's own. The preload retires a worker on SIGTERM,
# which Dask would otherwise count as a crash of its task.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-worker
spec:
  selector:
    matchLabels: {app: dask-worker}
  template:
    metadata:
      labels: {app: dask-worker}
    spec:
      serviceAccountName: ctsid
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: worker
          image: ctsid
          command:
            [dask, worker, "tls://dask-scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-nanny, --no-dashboard,
             --preload, ctsid.runtime.retirement]
          args: [--host, $(POD_IP), --worker-port, "8790", --dashboard-address, "$(POD_IP):8791"]
          envFrom:
            - configMapRef: {name: ctsid-common}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: tls, containerPort: 8790}
            - {name: health, containerPort: 8791}
          readinessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 10
            failureThreshold: 30
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: dask-tls, mountPath: /etc/dask-tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
        - {name: dask-tls, secret: {secretName: ctsid-dask-tls, defaultMode: 288}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dask-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dask-worker}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    # Busy workers sit at their limit, so this doubles their number for as long as work keeps them all busy.
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}
  behavior:
    # A removed worker's task starts over, and the autoscaler cannot tell which workers are busy.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Percent, value: 20, periodSeconds: 120}]
