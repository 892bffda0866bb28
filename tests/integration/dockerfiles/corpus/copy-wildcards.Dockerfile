FROM scratch
COPY *.txt /star/
COPY ?.md [ab].txt /class/
COPY [^a].txt /negated/
COPY arr[[]0].txt /bracket/
COPY d*/s*/* /levels/
COPY d?r /contents/
COPY *hidden /dot/
COPY a.txt optional* /some/
COPY run.* /single
