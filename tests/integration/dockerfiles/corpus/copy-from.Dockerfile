FROM base AS Builder
WORKDIR /out
RUN echo built >tool && chown 1000:50 tool && chmod 2750 tool && ln tool twin \
    && ln -s /out/tool link && rm /data/tree/old

FROM scratch
COPY --from=builder /out /all
COPY --from=0 out/link /followed
COPY --from=BUILDER --chown=0:0 /out/t* /owned/
COPY --from=builder /data /data
COPY --from=configured /etc/passwd /link/old /image/
