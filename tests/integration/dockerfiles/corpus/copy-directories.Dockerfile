FROM base
COPY dir /new
COPY dir/ /slash/
COPY dir/. /data/tree
COPY dir other /merged/
COPY empty /empty
COPY other /tmp
