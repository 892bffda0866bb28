FROM base AS stage
RUN mkdir /out && echo staged >/out/file

FROM base
WORKDIR /work
RUN --mount=target=/context --mount=type=bind,source=a.txt,target=single \
    --mount=from=stage,source=/out,dst=/data/tree \
    cat /context/b.txt single /data/tree/* >/read && stat -c '%u %a' single >>/read \
    && ! touch /context/new
RUN --mount=type=bind,source=dir,target=/rw,rw echo lost >/rw/inner.txt && cp /rw/inner.txt /written
RUN --mount=source=dir,target=/rw cp /rw/inner.txt /unchanged
