FROM base AS parent
ONBUILD ARG WORD=triggered
ONBUILD RUN echo $WORD >>/count
FROM parent AS child
FROM child
LABEL grandchild=yes
