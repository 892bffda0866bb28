FROM base
ENV NAME="John Doe" DOG=Rex\ The\ Dog EMPTY= ALSO="" EQUALS=a=b
ENV SINGLE='$NAME \n' DOUBLE="$NAME \n \$ \" \\" BARE=\n\$NAME MIXED=a"b c"'d e'f
ENV OLD the  rest "of the" line=$DOG
ENV ONE TWO= THREE=world
ENV UNICODE=žluť☃ "QUOTED"=key
RUN env | grep -v ^HOSTNAME= | sort >/env
