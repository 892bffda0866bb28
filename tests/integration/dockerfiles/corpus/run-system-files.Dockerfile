FROM base AS first
COPY a.txt /etc/hosts
COPY b.txt /etc/resolv.conf
COPY c.md /etc/hostname
COPY a.txt /etc/apt/apt.conf.d/kept
RUN echo new >/etc/apt/apt.conf.d/new && ln -sf /proc/mounts /etc/mtab
RUN readlink /etc/mtab >/seen && rm /etc/apt/apt.conf.d/kept

FROM first
COPY --from=first /etc /etc-copy
RUN rm -r /etc/apt
RUN ! test -e /etc/apt && mkdir /etc/apt
RUN ls /etc/apt >/empty
