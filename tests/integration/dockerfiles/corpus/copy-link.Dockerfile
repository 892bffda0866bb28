FROM base
COPY --link a.txt /new/place/
COPY --link --chown=5:6 other /data/tree/
COPY --link b.txt /link/
COPY --link=false c.md /data/
ADD --link plain.tar /unpacked/
