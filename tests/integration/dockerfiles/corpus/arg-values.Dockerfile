ARG OUTER=default
FROM configured
LABEL early=${GIVEN:-undeclared}
ARG GIVEN=default BLANK=default UNGIVEN=default NOTHING OUTER=inner
ARG QUOTED="a  b" FROM_OTHER=$GIVEN
ARG SHADOWED
ENV SHADOWED=env KEPT=${GIVEN:-x}
ARG UNGIVEN=again
LABEL shadowed=$SHADOWED
RUN env | grep -v ^HOSTNAME= | sort >/env
# build: --build-arg 'GIVEN=$x "y"' --build-arg BLANK= --build-arg SHADOWED=arg
# build: --build-arg UNDECLARED=1 --build-arg FROM_CALLER --build-arg OUTER=given
