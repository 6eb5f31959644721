# kubectl create --namespace frameloom --filename infra/kubernetes/rayjob.yaml. Creating it again resumes the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: walk-
spec:
  entrypoint: python /app/jobs/train.py p2p-small --data s3://my-bucket/datasets/mine --name walk --workers 1:8
  clusterSelector:
    ray.io/cluster: frameloom
  # KubeRay's default has no security context, so a namespace at the `restricted` level would refuse it.
  submitterPodTemplate:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      restartPolicy: Never
      containers:
        - name: submitter
          image: my-registry/frameloom:cpu
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
