FROM scratch
COPY . /
# build: -f other/app.Dockerfile
