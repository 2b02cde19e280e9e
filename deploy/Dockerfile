# From the repository's root: docker build --file deploy/Dockerfile --tag dueline .
# Another base needs Python 3.11 or later with `venv`, libstdc++ for gRPC, and `useradd`.
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY service service
COPY clients/python clients/python
COPY clients/cli clients/cli
RUN python3 -m venv /opt/dueline && /opt/dueline/bin/pip install --no-cache-dir .

FROM $BASE
COPY --from=build /opt/dueline /opt/dueline
RUN useradd --uid 7717 dueline && install -d -o dueline -g dueline -m 0700 /data
USER 7717:7717
VOLUME /data
# On these addresses --auth also needs DUELINE_TLS_CERT and DUELINE_TLS_KEY, or
# DUELINE_PLAINTEXT=true behind a proxy that ends TLS.
ENV PATH=/opt/dueline/bin:$PATH \
    DUELINE_DB=/data/dueline.db \
    DUELINE_LISTEN=0.0.0.0:7717 \
    DUELINE_HTTP=0.0.0.0:7718
EXPOSE 7717 7718
ENTRYPOINT ["dueline"]
CMD ["serve", "--auth"]
