# Real vLLM for CPU, without its 9 GB: pods mount the folder that `python -m real_vllm install`
# makes at /opt/vllm.
ARG BASE_IMAGE=python:3.13-slim-bookworm
FROM ${BASE_IMAGE}

RUN ln -s /opt/vllm/bin/vllm-cpu /usr/local/bin/vllm
USER 2000:0
ENTRYPOINT ["vllm", "serve"]
