# The service, or with EXTRAS=train the trainer. Build it from the repository's root.
FROM python:3.11.15-slim-bookworm

# On a GPU, TRL's loss and some of torch's own operations use Triton, which compiles C against this image's Python.h.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists/*

# 2000 is also the user of vLLM's image, which shares the models. New volumes take their owner from these folders.
RUN useradd --uid 2000 --gid 0 --create-home rcrl && install -d -o rcrl -g 0 /state /models /home/rcrl/runs

WORKDIR /opt/rcrl
# With PyTorch's CPU index here, the image leaves out CUDA and is several GB smaller.
ARG PIP_EXTRA_INDEX_URL
# torch has a layer of its own, so that a change to the source does not fetch it again.
COPY constraints.txt ./
RUN python -m venv .venv && .venv/bin/pip install --no-cache-dir --constraint constraints.txt torch

ARG EXTRAS=local
COPY pyproject.toml README.md ./
COPY clients clients
COPY reward_service reward_service
COPY trainer trainer
RUN .venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

ENV PATH=/opt/rcrl/.venv/bin:$PATH HF_HOME=/models HF_HUB_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
USER 2000:0
WORKDIR /home/rcrl
CMD ["rcrl", "serve"]
