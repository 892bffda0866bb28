FROM base
ENV WORD=expanded
RUN ["touch", "/$WORD", "/with space", "/\u00e9\\"]
RUN [ "sh", "-c", "echo $WORD $0 >/exec", "zero" ]
RUN [ -d /etc ] && echo "$WORD" $0 "$(pwd)" "$(umask)" "$(cat)" >/shell
