FROM base
RUN --mount=type=tmpfs,target=/data/tree --mount=type=tmpfs,target=/scratch,size=1m \
    ls /data/tree >/seen && touch /data/tree/lost && stat -f -c %T /scratch >>/seen \
    && ! head -c 2000000 /dev/zero >/scratch/large
