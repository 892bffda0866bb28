FROM base AS parent
SHELL ["/bin/env", "VIA=parent", "/bin/sh", "-c"]
FROM parent
RUN echo $VIA >/via
