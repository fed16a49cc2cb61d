FROM python:3.11-slim AS base
# OpenShift runs a container as an arbitrary user in group 0. New files inherit that group.
RUN useradd --create-home --uid 1000 alround \
    && chgrp 0 /home/alround && chmod 2770 /home/alround
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source && cp /source/constraints.txt /wheel

# The same wheel as the jobs image, without the numerical and geospatial dependencies.
FROM base AS operator
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt \
        cronsim kubernetes prometheus-client pydantic pyyaml \
    && pip install --no-deps /wheel/*.whl
# A numeric UID, so that kubelet can check runAsNonRoot.
USER 1000
CMD ["alround-operator"]

# PyTorch's Linux wheels include the CUDA libraries. The node provides the driver.
FROM base AS jobs
# wget is for KubeRay's probes, libexpat1 for rasterio, and g++ for torch.compile and Triton.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ libexpat1 wget \
    && rm -rf /var/lib/apt/lists/*
# The package index of another build of PyTorch, such as one for CUDA 12. That build has its own
# CUDA libraries, so their pins are dropped.
ARG TORCH_INDEX_URL=""
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    cp /wheel/constraints.txt /tmp \
    && if [ -n "$TORCH_INDEX_URL" ]; then \
        sed -i -E '/^(cuda|nvidia)-/d' /tmp/constraints.txt \
        && pip install --constraint /tmp/constraints.txt --index-url "$TORCH_INDEX_URL" \
            --no-deps torch torchvision; \
    fi \
    && pip install --constraint /tmp/constraints.txt /wheel/*.whl
# GKE's device plugin mounts the driver under /usr/local/nvidia, and sets no library path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV HOME=/home/alround
USER 1000
WORKDIR /home/alround
# With `true`, the image has the default models and those in EXTRA_MODELS, so no pod downloads them.
ARG INCLUDE_MODELS=false
ARG EXTRA_MODELS=""
RUN --mount=from=wheel,source=/source/scripts,target=/scripts \
    if [ "$INCLUDE_MODELS" = true ]; then \
        python /scripts/fetch_models.py $EXTRA_MODELS && chmod -R g=u .cache; \
    fi
CMD ["alround", "--help"]
