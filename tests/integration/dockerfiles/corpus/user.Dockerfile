FROM base
USER app
RUN echo "$(id -u) $(id -g) $(id -G) $HOME" >/tmp/name
USER app:staff
RUN echo "$(id -u) $(id -g) $(id -G) $HOME" >/tmp/group
USER 4321
RUN echo "$(id -u) $(id -g) $HOME" >/tmp/unknown; ! touch /denied
USER 1001:77
RUN echo "$(id -u) $(id -g) $HOME" >/tmp/numbers
