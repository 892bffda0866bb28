FROM base
ARG WORD=expanded
COPY <<EOF /plain
"$WORD" '${WORD}' \$WORD ${UNSET:-default}
  # kept
EOF
COPY <<-"EOF" /quoted
		$WORD \$
	  spaces stay
	EOF
COPY --chmod=755 --chown=app <<first <<second /several/
1
first
2
second
COPY <<EOF /empty
EOF
