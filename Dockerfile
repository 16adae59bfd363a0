# docker build -t dicomnode .                             for the CPU
# docker build -t dicomnode --build-arg DEVICE=cuda .     for NVIDIA GPUs
# docs/deployment.md shows how to run it.
FROM python:3.11-slim-bookworm AS build

RUN python -m venv /opt/dicomnode
ENV PATH=/opt/dicomnode/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source

# PyTorch comes first, so that a change to the source does not fetch it again. PyPI's build brings CUDA.
ARG DEVICE=cpu
COPY constraints.txt ./
RUN case "$DEVICE" in \
        cpu) pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch ;; \
        cuda) pip install --constraint constraints.txt torch ;; \
        *) echo "found DEVICE=$DEVICE; expected cpu or cuda" >&2; exit 1 ;; \
    esac

COPY pyproject.toml README.md ./
COPY config config
COPY dicomnode dicomnode
COPY engine engine
COPY trainer trainer
RUN pip install --constraint constraints.txt .

FROM python:3.11-slim-bookworm

COPY --from=build /opt/dicomnode /opt/dicomnode
# The second variable serves a --user that has no home folder.
ENV PATH=/opt/dicomnode/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib

# /site holds node.yaml, the console's logins and the data folder.
RUN useradd --create-home --uid 10001 dicomnode && install -d -o dicomnode -g dicomnode /site
USER 10001
WORKDIR /site
VOLUME /site
EXPOSE 11112 8080

HEALTHCHECK --interval=30s --timeout=20s --start-period=60s \
    CMD ["dicomnode", "doctor", "--alive", "--config", "/site/node.yaml"]
ENTRYPOINT ["dicomnode"]
CMD ["serve", "--config", "/site/node.yaml"]
