# kubectl apply --namespace frameloom --filename infra/kubernetes/rayservice.yaml, as docs/serving.md describes.
# Set your model and your registry's images first.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: frameloom-model
spec:
  # The head runs no replica, and uploads should not pass through its memory.
  excludeHeadPodFromServeSvc: true
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: model
        import_path: frameloom.cluster.serve:build
        args:
          model: builtin:bmbc
          cpus: 4
          gpus: 0
          min_replicas: 1
          max_replicas: 8
          # A request stays with its replica, so a short queue leaves more work for those that are added.
          queue: 2
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions:
      mode: token
      secretName: ray-token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      securityContext: &confined
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata: &labels
          labels: {app: frameloom-model}
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          restartPolicy: Never
          containers:
            - name: ray
              image: my-registry/frameloom:cpu
              securityContext: *confined
              # Ray may build the application on any node, so each has the token.
              envFrom: &variables
                - configMapRef: {name: frameloom}
                - secretRef: {name: serve-token}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
    workerGroupSpecs:
      # One replica fills a pod. For GPUs, set `gpus: 1` above, and here the cuda image and nvidia.com/gpu.
      - groupName: replicas
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *labels
          spec:
            securityContext: *user
            restartPolicy: Never
            containers:
              - name: ray
                image: my-registry/frameloom:cpu
                securityContext: *confined
                envFrom: *variables
                resources:
                  # The disk holds each request's uploads and result.
                  requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 30Gi}
                  limits: {cpu: "4", memory: 16Gi}
---
# network.yaml keeps other namespaces out. This lets them reach the model, which asks for its token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: frameloom-model
spec:
  podSelector:
    matchLabels: {app: frameloom-model}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000}
