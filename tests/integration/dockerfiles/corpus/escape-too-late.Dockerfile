# After a comment, a directive is a comment.
# escape=`
FROM base
ENV TICK=` \
    NEXT=line
