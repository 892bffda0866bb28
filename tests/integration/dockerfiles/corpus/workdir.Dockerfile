FROM configured
WORKDIR relative
WORKDIR /a
WORKDIR b/../c/
WORKDIR "with space"
RUN pwd >here
WORKDIR /link/beneath
COPY a.txt .
USER app
WORKDIR /data/made/for/app
WORKDIR /data/tree
