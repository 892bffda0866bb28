FROM base
RUN mv /data/replaced /data/elsewhere && rm -r /var /link && ln -s data /var && mkdir /link \
    && (sleep 600 >/dev/null 2>&1 &) && chmod 750 /etc && rmdir /home
RUN ls -A /data /link >/seen && stat -c %a /etc /tmp >>/seen && ! test -e /home
