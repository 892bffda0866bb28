FROM base AS source
RUN mkdir -p /out/data/tree /out/closed && echo new >/out/data/kept && echo new >/out/link \
    && ln -s kept /out/data/gone && echo hidden >/out/closed/file && chmod 0 /out/closed/file \
    && chmod 0 /out/closed && chown 7:8 /out/data/tree && chmod 711 /out/data/tree \
    && rm -r /data && mkdir /data && echo only >/data/only

FROM base
COPY --from=source /out /
COPY --from=source /data /recreated
RUN ln -s moved /data/alias
COPY b.txt /data/alias
