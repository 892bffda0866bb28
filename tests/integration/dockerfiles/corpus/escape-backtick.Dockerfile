#  EsCaPe = `

FROM base
ENV DIR=c:\dir\ LITERAL=`$DIR QUOTED="a`"b" `
    SPACED=a` b
LABEL dir=$DIR end=c:\
RUN echo 'a\b' >/one `
    && echo two >/two
