# docker build -t dicomnode .
# docs/configuration.md shows how to run it.
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY config /source/config
COPY dicomnode /source/dicomnode
COPY engine /source/engine
COPY trainer /source/trainer
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source

# /site holds node.yaml and the data folder.
RUN useradd --create-home --uid 10001 dicomnode && install -d -o dicomnode /site
USER dicomnode
WORKDIR /site
VOLUME /site
EXPOSE 11112

ENTRYPOINT ["dicomnode"]
CMD ["serve", "--config", "/site/node.yaml"]
