# A policy node. Untested: this image has never been built. From the root of the checkout:
#   docker build -f launch/Dockerfile -t nori-bus-node .
#   mkdir -p ~/.cache/nori-bus-node
#   docker run --gpus all --restart on-failure:5 -p 7450:7450 --user "$(id -u)" -e HF_TOKEN \
#       -v ~/.config/nori-bus/keys:/keys:ro -v /path/to/checkpoint:/model:ro -v ~/.cache/nori-bus-node:/tmp/.cache \
#       nori-bus-node --kind lerobot --model /model
# `-e HF_TOKEN` hands on your shell's token, for gated files such as pi0.5's tokenizer. Never build it into the image.
# The folder at /tmp/.cache keeps downloads and the layers that fast=true compiles, so that a second start is quick.
# torch's wheels bring their own CUDA libraries. The host needs the driver and the NVIDIA Container Toolkit.
FROM python:3.12-slim

# For fast=true: Triton builds its launchers with gcc, and torch builds a CPU's kernels with g++.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ libc6-dev && rm -r /var/lib/apt/lists

ARG EXTRAS=lerobot
COPY pyproject.toml README.md LICENSE constraints/all.txt /source/
COPY nori_bus /source/nori_bus
COPY adapters /source/adapters
COPY bridges /source/bridges
COPY foreign /source/foreign
RUN pip install --no-cache-dir --constraint /source/all.txt "/source[${EXTRAS}]" && rm -r /source

# HOME and USER let it run as whichever user owns the keys.
ENV NORI_BUS_KEYS=/keys NORI_BUS_BIND=tcp://0.0.0.0:7450 HOME=/tmp USER=nori-bus PYTHONUNBUFFERED=1 \
    TORCHINDUCTOR_CACHE_DIR=/tmp/.cache/nori-bus/compiled
USER 1000
EXPOSE 7450
ENTRYPOINT ["nori-bus", "node"]
