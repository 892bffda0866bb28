FROM base AS common
ENV STAGE=common
RUN echo common >/common

FROM base AS broken
RUN false

FROM common AS sibling
RUN echo sibling >/common

FROM common AS wanted
COPY --from=sibling /common /sibling

FROM broken
COPY absent /
# build: --target wanted
