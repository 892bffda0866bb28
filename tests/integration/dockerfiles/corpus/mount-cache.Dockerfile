FROM base
RUN --mount=type=cache,target=/var/cache/app --mount=type=cache,id=named,target=/a,sharing=locked \
    echo by-target >/var/cache/app/file && echo by-id >/a/file
RUN --mount=type=cache,target=/var/cache/app,ro --mount=type=cache,id=named,target=/data/tree \
    --mount=type=cache,target=/owned,uid=1000,gid=50,mode=0700 \
    cat /var/cache/app/file /data/tree/* >/read && stat -c '%u %g %a' /owned >>/read \
    && ! touch /var/cache/app/new
