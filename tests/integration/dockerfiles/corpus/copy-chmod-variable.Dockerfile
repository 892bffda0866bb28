FROM base
ARG MODE=440
COPY --chmod=$MODE a.txt /
