# A worker. PyPI's torch brings the CUDA libraries; the host supplies only the driver.
FROM python:3.12-slim
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# Triton compiles a small launcher on first use.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
# A layer of its own, so that a change to the source does not fetch gigabytes again.
# PyPI's wheels are for CUDA 13, which needs driver 580 or later. For a driver from 525 on, or a card before
# Turing, set TORCH_INDEX to https://download.pytorch.org/whl/cu126.
ARG TORCH_VERSION=2.14.1
ARG TORCH_INDEX
RUN pip install ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch==$TORCH_VERSION
COPY pyproject.toml README.md ./
COPY service service
COPY worker worker
COPY models models
RUN pip install .

# A volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home genrecon && install -d -o 10001 /cache
ENV HF_HOME=/cache/huggingface TRITON_CACHE_DIR=/cache/triton CUDA_CACHE_PATH=/cache/cuda NUMBA_CACHE_DIR=/cache/numba
USER 10001
WORKDIR /home/genrecon
HEALTHCHECK --interval=30s --timeout=15s --start-period=120s CMD ["genrecon", "worker", "--check"]
CMD ["genrecon", "worker"]
