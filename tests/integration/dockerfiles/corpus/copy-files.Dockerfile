FROM base
COPY a.txt /file
COPY a.txt /directory/
COPY a.txt /data
COPY a.txt /data/kept
COPY a.txt run.sh private /deep/er/
COPY ["with space.txt", "/with space/"]
COPY /a.txt ../b.txt ./dir/../c.md /cleaned/
WORKDIR /work
COPY a.txt .
COPY b.txt relative/
COPY c.md ../up
