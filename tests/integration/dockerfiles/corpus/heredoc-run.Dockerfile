FROM base
ENV WORD=expanded
RUN <<EOF
# This comment, and the empty line, belong to the script.

false
echo "$WORD" \
    more >/script
EOF
RUN <<EOF
#!/bin/awk -f
BEGIN { print "shebang" >"/shebang" }
EOF
RUN <<ONE cat >/one && cat <<-'TWO' >/two
$WORD
FROM not an instruction
ONE
	$WORD
	TWO
RUN echo "<<NOT" $((1 << 2)) >/no-document
