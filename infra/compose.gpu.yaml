# With compose.yaml: one trainer that has all of this machine's NVIDIA GPUs.
services:
  trainer:
    image: frameloom:cuda
    build: {context: .., args: {TORCH: cu130}}
    command: ray start --block --address=head:6379
    environment:
      FRAMELOOM_PRETEND_GPU: ""
    gpus: all
    scale: 1
