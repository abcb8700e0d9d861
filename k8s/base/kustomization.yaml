# An overlay adds the ConfigMap ctsid-storage. The Secrets ctsid and ctsid-dask-tls are yours to create:
# see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ctsid

resources:
  - namespace.yaml
  - postgres.yaml
  - prefect-server.yaml
  - prefect-worker.yaml
  - register-flows.yaml
  - dask.yaml
  - network-policies.yaml

configMapGenerator:
  - {name: ctsid-common, envs: [common.env]}
  - {name: ctsid-server, envs: [server.env]}
  - {name: ctsid-flows, envs: [flows.env]}

# The job template refers to ConfigMaps by name, out of kustomize's sight.
generatorOptions:
  disableNameSuffixHash: true

configurations:
  - image-fields.yaml

patches:
  - path: restricted.yaml
    target: {kind: Deployment|StatefulSet|Job}
