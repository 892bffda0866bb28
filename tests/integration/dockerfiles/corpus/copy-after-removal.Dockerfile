FROM base
RUN rm -r /data
COPY a.txt /data/tree/
WORKDIR /data/replaced
