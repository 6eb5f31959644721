# The stack of local_cluster.py, in containers. Ports are published on loopback only.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 20)
#   docker compose --file infra/compose.yaml up --build                  # trainers compute on the CPU
#   docker compose --file infra/compose.yaml --file infra/compose.gpu.yaml up --build
name: frameloom

x-keys: &keys
  AWS_ACCESS_KEY_ID: frameloom
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it to a secret for the bucket}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

x-token: &token
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a secret for Ray}

x-image: &image
  image: frameloom:cpu
  pull_policy: never
  init: true

x-node: &node
  <<: *image
  # Ray's object store takes up to 10 GB whatever this says, and goes to disk if that does not fit. It is only a limit.
  shm_size: 10gb
  restart: unless-stopped
  environment: *token
  depends_on:
    head: {condition: service_healthy}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  bucket:
    <<: *image
    build: ..
    command: [python, -c, "import boto3; s3 = boto3.client('s3'); s3.list_buckets()['Buckets'] or s3.create_bucket(Bucket='bucket')"]
    environment:
      <<: *keys
      AWS_MAX_ATTEMPTS: "20"
    depends_on: [s3]

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2 --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri sqlite:////home/frameloom/data/mlflow.db --artifacts-destination s3://bucket/mlflow
    environment:
      <<: *keys
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
    ports: ["127.0.0.1:5000:5000"]
    volumes: [mlflow:/home/frameloom/data]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 5s
      start_period: 60s
    depends_on:
      bucket: {condition: service_completed_successfully}

  head:
    <<: *node
    command: ray start --block --head --num-cpus=0 --num-gpus=0 --port=6379 --dashboard-host=0.0.0.0
    environment:
      <<: [*keys, *token]
      MLFLOW_TRACKING_URI: http://mlflow:5000
      FRAMELOOM_STORAGE: s3://bucket/frameloom
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, ray, health-check, --address=127.0.0.1:6379]
      interval: 10s
      timeout: 30s
      start_period: 60s
    depends_on:
      mlflow: {condition: service_healthy}

  cpu:
    <<: *node
    command: ray start --block --address=head:6379 --num-gpus=0
    scale: 2

  trainer:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=2 --num-gpus=1
    environment:
      <<: *token
      FRAMELOOM_PRETEND_GPU: "1"
    scale: 2

volumes:
  s3:
  mlflow:
