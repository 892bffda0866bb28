FROM configured
ARG SEVERAL="7000 7001/udp"
EXPOSE 80 80/udp 443/TCP 5000-5002 9/sctp $SEVERAL
VOLUME /one /two
VOLUME ["/with space"]
RUN mkdir -p /one && echo kept >/one/after
STOPSIGNAL 9
