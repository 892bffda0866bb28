FROM scratch
COPY --from=base /bin/busybox /bin/sh
RUN --network=none echo "$PATH" >/path
