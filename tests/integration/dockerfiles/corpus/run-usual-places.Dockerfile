FROM base
RUN echo t >/tmp/kept && echo v >/var/tmp/kept && echo h >~/kept && mkdir -p /run/app /workspace \
    && echo r >/run/app/kept && echo w >/workspace/kept && echo s >/dev/shm/lost
RUN cat /tmp/kept /run/app/kept /workspace/kept >/seen && ls /dev/shm >>/seen \
    && echo added:x:1234:1234::/:/bin/sh >>/etc/passwd && sed -i s/staff/crew/ /etc/group
