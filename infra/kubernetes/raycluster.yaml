# Needs the KubeRay operator, 1.6 or later.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: frameloom
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
    secretName: ray-token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &confined
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    # The head runs drivers and no work. Only it has the bucket's keys; a job hands them to its workers.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        restartPolicy: Never
        containers:
          - name: ray
            image: frameloom-cpu
            securityContext: *confined
            envFrom:
              - configMapRef: {name: frameloom}
              - secretRef: {name: bucket}
            resources:
              requests: {cpu: "2", memory: 12Gi}
              limits: {cpu: "2", memory: 12Gi}
  workerGroupSpecs:
    - groupName: cpu
      # With none of these, data would be decoded on the GPU nodes.
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *user
          restartPolicy: Never
          containers:
            - name: ray
              image: frameloom-cpu
              securityContext: *confined
              resources:
                # The disk holds the shard cache, of up to 50 GB.
                requests: {cpu: "8", memory: 16Gi, ephemeral-storage: 60Gi}
                limits: {cpu: "8", memory: 16Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *user
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: frameloom-cuda
              securityContext: *confined
              resources:
                requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
