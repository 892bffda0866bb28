FROM base
WORKDIR /data
COPY *.txt .
COPY a.txt b.txt /link
COPY dir other tree
COPY run.sh ..
COPY dir/sub/.. new/.
