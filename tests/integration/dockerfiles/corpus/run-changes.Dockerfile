FROM base
RUN cd /data && rm gone && rm -r tree && mkdir tree && echo new >tree/new && chmod 600 kept \
    && rm -r replaced && echo file >replaced && mv moved renamed && mkdir -m 0 closed
RUN cd /data && echo again >gone && rm tree/new && ln kept hard && ln -s nowhere dangling \
    && mkfifo pipe && echo x >tool && chown 1000:50 tool && chmod 6755 tool && chmod 1770 tree
