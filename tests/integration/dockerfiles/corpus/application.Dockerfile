ARG VERSION=1.0
FROM base AS dependencies
WORKDIR /src
COPY README.md ./
RUN --mount=type=cache,target=/root/.cache mkdir vendor && cp README.md vendor/

FROM dependencies AS compile
ARG VERSION
COPY . .
RUN set -eux; \
    mkdir /dist; \
    # Stands in for a compiler.
    { cat run.sh; echo "echo $VERSION"; } >/dist/app; \
    chmod +x /dist/app

FROM base
ARG VERSION
LABEL org.opencontainers.image.version="${VERSION}"
ENV APP_HOME=/opt/app
ENV PATH="${APP_HOME}/bin:${PATH}"
WORKDIR $APP_HOME
COPY --from=compile --chown=app:app /dist/ bin/
COPY --from=dependencies /src/vendor ./vendor
USER app
RUN ["app"]
RUN app >bin/version
EXPOSE 3000
ENTRYPOINT [ "app" ]
# build: --build-arg VERSION=2.1
