ARG IMAGE=base GLOBAL=global HIDDEN=hidden
ARG DERIVED=${GLOBAL}-derived
FROM $IMAGE AS first
LABEL before=${GLOBAL:-none}
ARG GLOBAL
ARG DERIVED
ARG LOCAL=local
LABEL after=$GLOBAL derived=$DERIVED hidden=${HIDDEN:-none}

FROM ${IMAGE}:latest AS unrelated
ARG OTHER=other
RUN echo "$LOCAL,$GLOBAL,$OTHER" >/unrelated

FROM first
COPY --from=unrelated /unrelated /
RUN echo "$LOCAL,$GLOBAL,$OTHER" >/child
