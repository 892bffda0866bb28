# A comment has no continuation \
from base
    # Space may come before a comment or an instruction.
	Label one=1
RUN echo 'a # stays' >/hash && \
# A comment inside an instruction goes,
    echo "\
     two\
     lines" >/spaces && \  

    echo "and so does an empty line" >/blank && ec\
ho joined >/joined
LABEL	tab=yes hash=a#b
CMD echo   spaces   stay # and this
