FROM base
ENV SET=value EMPTY=
LABEL a=${SET:-d} b=${EMPTY:-d} c=${UNSET:-d} d=${SET-d} e=${EMPTY-d} f=${UNSET-d}
LABEL g=${SET:+w} h=${EMPTY:+w} i=${UNSET:+w} j=${SET+w} k=${EMPTY+w} l=${UNSET+w}
LABEL m=${SET:?no} n=${EMPTY?no} nested=${UNSET:-${ALSO:-$SET}-x} spaced="${UNSET:-a b}"
LABEL braces=${SET}_x bare=$SET_x dot=$SET.x escaped=\${SET} lone=$ price=5$ digit=$1x
