FROM base AS configured
LABEL stage=yes

FROM base AS unneeded
RUN false

FROM configured
