# kubectl apply --kustomize infra/kubernetes, once the two secrets of docs/kubernetes.md exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: frameloom
resources: [mlflow.yaml, raycluster.yaml, network.yaml]

# Set your bucket and your registry here.
configMapGenerator:
  - name: frameloom
    options: {disableNameSuffixHash: true}
    literals:
      - FRAMELOOM_STORAGE=s3://my-bucket/frameloom
      - MLFLOW_ARTIFACTS_DESTINATION=s3://my-bucket/mlflow
      - MLFLOW_TRACKING_URI=http://mlflow:5000
      # The gpu group's maxReplicas, times its GPUs for each pod.
      - FRAMELOOM_MAX_GPUS=8
images:
  - {name: frameloom-cpu, newName: my-registry/frameloom, newTag: cpu}
  - {name: frameloom-cuda, newName: my-registry/frameloom, newTag: cuda}
