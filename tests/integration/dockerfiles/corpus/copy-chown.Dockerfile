FROM base
COPY --chown=app a.txt /name
COPY --chown=app:staff a.txt /names
COPY --chown=55:staff a.txt /mixed
COPY --chown=7 a.txt /number
COPY --chown=10:11 dir /made/on/the/way/
COPY --chown=app other /data/tree/
COPY --chown=app links /links
USER app
COPY a.txt /still-root
