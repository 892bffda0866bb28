FROM base
ENV HOME=/elsewhere PATH=/bin
WORKDIR /removed
RUN rmdir /removed
RUN echo "$HOME $PATH $PWD" >/seen
