# Self-contained: SeaweedFS serves S3, and flows run inside the Prefect worker, which then needs no rights.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ctsid

resources:
  - ../../base
  - seaweedfs.yaml

images:
  - {name: ctsid, newTag: 0.3.0.dev0}

configMapGenerator:
  - {name: ctsid-storage, envs: [storage.env]}

generatorOptions:
  disableNameSuffixHash: true

patches:
  - path: process-worker.yaml
  - target: {kind: ServiceAccount|Role|RoleBinding|NetworkPolicy, name: prefect-worker}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
