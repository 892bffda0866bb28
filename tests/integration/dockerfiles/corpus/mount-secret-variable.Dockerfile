FROM base
RUN --mount=type=secret,id=FROM_CALLER,env=KEY echo "${#KEY}" >/length && ! test -e /run/secrets
RUN echo "${#KEY}" >/afterwards
# build: --secret id=FROM_CALLER
