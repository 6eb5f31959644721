# One image for every node.
#   docker build --tag frameloom:cpu .
#   docker build --tag frameloom:cuda --build-arg TORCH=cu130 .
# PyTorch's CUDA build brings its own libraries, so the host needs only NVIDIA's driver and container toolkit.
# cu130 needs driver 580 or later.
FROM python:3.11.14-slim-bookworm

ARG TORCH=cpu
# GKE mounts NVIDIA's driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    VIRTUAL_ENV=/opt/venv \
    UV_NO_CACHE=1 \
    UV_COMPILE_BYTECODE=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_JOB_STOP_WAIT_TIME_S=120 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# KubeRay's probes call wget, and --compile needs a C and C++ compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ wget && rm -r /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml README.md NOTICE ./
COPY infra/constraints.txt infra/
RUN python -m venv /opt/venv && pip install --no-cache-dir uv==0.14.0
RUN uv pip install --torch-backend "$TORCH" --constraint infra/constraints.txt torch
COPY platform platform
RUN uv pip install --constraint infra/constraints.txt ".[demo,serve]" && rm -r build platform
COPY jobs jobs
COPY shards shards

# Without that file in its home, a Ray head probes the clouds' metadata addresses.
RUN useradd --create-home --uid 1000 frameloom \
    && echo "{}" > /home/frameloom/ray_bootstrap_config.yaml \
    && install --directory --owner frameloom /home/frameloom/data
USER 1000
ENV FRAMELOOM_HOME=/home/frameloom/data
CMD ["frameloom", "--help"]
