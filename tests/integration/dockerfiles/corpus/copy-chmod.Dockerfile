FROM base
COPY --chmod=600 a.txt /file
COPY --chmod=0750 --chown=1:2 dir /made/tree
COPY --chmod=4755 run.sh /setuid
COPY --chmod=700 other /data/tree/
ADD --chmod=444 b.txt /new/
