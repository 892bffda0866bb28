FROM base
ONBUILD RUN false
onbuild copy --chown=1 $FILE /later/
ONBUILD ENV A=1 \
    B=2
