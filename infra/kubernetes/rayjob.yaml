# kubectl create --namespace frameloom --filename infra/kubernetes/rayjob.yaml. Creating it again resumes the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: walk-
spec:
  entrypoint: python /app/jobs/train.py p2p-small --data s3://my-bucket/datasets/mine --name walk --workers 1:8
  clusterSelector:
    ray.io/cluster: frameloom
