FROM base
SHELL ["/bin/env", "VIA=first", "/bin/sh", "-c"]
RUN echo $VIA >/first
ENTRYPOINT entry point
SHELL ["/bin/env", "VIA=second", "/bin/sh", "-ec"]
RUN echo $VIA >/second
RUN ["sh", "-c", "echo ${VIA:-none} >/exec"]
CMD command
HEALTHCHECK CMD check
