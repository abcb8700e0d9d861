# The single-node stack on one Docker host. From the repository's root:
#
#     deploy/make-secrets deploy/secrets
#     docker compose --env-file deploy/secrets/ctsid.env -f deploy/compose.yaml up --build
#
# Prefect's UI is then on http://127.0.0.1:4200 and S3 on http://127.0.0.1:8333.
name: ctsid

x-locked: &locked
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:mode=1777"]

x-ctsid: &ctsid
  <<: *locked
  image: ctsid:0.3.0.dev0
  pull_policy: never
  init: true
  env_file: [../k8s/base/common.env]
  volumes: ["./secrets/tls:/etc/dask-tls:ro"]

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run deploy/make-secrets}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run deploy/make-secrets}

services:
  postgres:
    <<: *locked
    image: postgres:18
    user: "999:999"
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    tmpfs: ["/tmp:mode=1777", "/var/run/postgresql:mode=1777"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=prefect]
      interval: 5s
      retries: 24

  seaweedfs:
    <<: *locked
    image: chrislusf/seaweedfs:4.18
    user: "1000:1000"
    entrypoint:
      - weed
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.port=9333
      - -master.telemetry=false
      - -master.electionTimeout=1s
      - -master.volumeSizeLimitMB=1024
      - -volume.port=9340
      - -volume.max=0
      - -filer.port=8888
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["seaweedfs:/data"]
    healthcheck:
      test:
        - CMD
        - sh
        - -c
        - >-
          ask() { weed shell -master=127.0.0.1:9333 -filer=127.0.0.1:8888; };
          listed() { echo s3.bucket.list | ask | grep -q 'ctsid.*size'; };
          listed || { echo s3.bucket.create -name ctsid | ask && listed; }
      # Before Docker 25, even the first check waits for a whole interval.
      interval: 15s
      retries: 12

  prefect-server:
    <<: *ctsid
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - sh
      - -c
      - >-
        rm -f /var/lib/prefect/concurrency_leases/expirations.lock
        && exec prefect server start --host 0.0.0.0 --port 4200
    env_file: [../k8s/base/common.env, ../k8s/base/server.env]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_AUTH:?run deploy/make-secrets}
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    volumes: ["prefect-server:/var/lib/prefect"]
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/ready')"]
      interval: 5s
      retries: 36

  prefect-worker:
    <<: *ctsid
    command:
      [prefect, worker, start, --pool, ctsid, --with-healthcheck, --install-policy, never, --type, process, --limit, "2"]
    env_file: [../k8s/base/common.env, ../k8s/overlays/single-node/storage.env]
    environment:
      <<: *s3-keys
      PREFECT_API_AUTH_STRING: ${PREFECT_AUTH:?run deploy/make-secrets}
    depends_on:
      prefect-server: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
      interval: 5s
      retries: 24

  register-flows:
    <<: *ctsid
    restart: on-failure:12
    command: [python, deploy/register.py]
    env_file: [../k8s/base/common.env, ../k8s/base/flows.env]
    environment:
      PREFECT_API_AUTH_STRING: ${PREFECT_AUTH:?run deploy/make-secrets}
      # Only a Kubernetes work pool reads these two.
      CTSID_IMAGE: unused
      CTSID_NAMESPACE: unused
    volumes: []
    depends_on:
      prefect-worker: {condition: service_healthy}

  dask-scheduler:
    <<: *ctsid
    command:
      [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --host, dask-scheduler, --dashboard-address, "127.0.0.1:8787"]

  dask-worker:
    <<: *ctsid
    command:
      [dask, worker, "tls://dask-scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-nanny, --no-dashboard,
       --preload, ctsid.runtime.retirement, --dashboard-address, "127.0.0.1:8791"]
    stop_grace_period: 30s
    depends_on: [dask-scheduler]
    deploy: {replicas: 2}

volumes:
  postgres:
  prefect-server:
  seaweedfs:
