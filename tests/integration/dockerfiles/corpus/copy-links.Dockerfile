FROM base
COPY links /kept
COPY links/relative /followed
COPY links/absolute /from-root
COPY links/above /clamped
COPY links/folder /folder
COPY links/folder/inner.txt /through
COPY a.txt /link/
COPY other /link
