FROM base AS source
RUN rm /bin/[a-z]?? /data/gone && echo new >/data/new

FROM scratch
COPY --from=source / /
