# From the repository's root:  docker build -f deploy/Dockerfile -t token-gateway:0.1.0 .

# constraints.txt is tested on this version of Python.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# Any of the extras in docs/deployment.md, with commas; or all; or nothing.
ARG EXTRAS=all
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY gateway gateway
RUN python -m venv /opt/gateway \
 && /opt/gateway/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/cache/gateway gateway \
 && install -d -o gateway -g 0 -m 775 /var/cache/gateway
COPY --from=build /opt/gateway /opt/gateway
# Tokenizers and the embedded model are kept in the cache folder. Nothing else is written but /tmp.
ENV PATH=/opt/gateway/bin:$PATH \
    XDG_CACHE_HOME=/var/cache/gateway \
    TIKTOKEN_CACHE_DIR=/var/cache/gateway/tiktoken \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PYTHONUNBUFFERED=1
USER 10001:10001
# Mount a folder with gateway.yaml here.
WORKDIR /etc/gateway
EXPOSE 8080
# http.client, unlike urllib, takes no notice of HTTP_PROXY. The first start may download a model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-c", \
    "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/ready'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["gateway"]
CMD ["serve", "--host", "0.0.0.0"]
