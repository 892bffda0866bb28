FROM base AS first
RUN mkdir /odd && cd /odd && touch "$(printf 'new\nline')" "$(printf '\377')" ' ' -- -dash 'a:b,c' \
    && long=$(printf %0200d 0) && mkdir -p $long/$long && ln -s $long/$long $long/link \
    && truncate -s 1M sparse && touch -d '1999-01-01 00:00:00' sparse

FROM first
COPY --from=first /odd /copied
