# For a real cluster: a Job for each flow run, up to 100 Dask workers, and your own S3 bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ctsid

resources:
  - ../../base
  - flow-account.yaml
  - storage-policy.yaml

images:
  - {name: ctsid, newName: registry.example.com/ctsid, newTag: 0.3.0.dev0}

configMapGenerator:
  - name: ctsid-storage
    # Add AWS_ENDPOINT_URL for storage other than AWS's own.
    literals: [AWS_REGION=eu-west-1]
  - name: ctsid-flows
    behavior: merge
    # Bucket names are global and these two are invalid, so that no run goes to a stranger's by oversight.
    literals:
      - CTSID_REFIT_FOLDER=s3://YOUR_BUCKET/incoming
      - CTSID_REFIT_RUN=s3://YOUR_BUCKET/refit

generatorOptions:
  disableNameSuffixHash: true

patches:
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/minReplicas, value: 2}
      - {op: replace, path: /spec/maxReplicas, value: 100}
