FROM base
ENV S=foobarbaz FILE=/a/b.tar.gz STAR=a*b?c PART=ba
LABEL a=${S#f*b} b=${S##f*b} c=${S%b*} d=${S%%b*} e=${S/ba/fo} f=${S//ba/fo}
LABEL g=${FILE##*/} h=${FILE%.*} i=${S#???} j=${S#nothing} k=${S//$PART/} l=${UNSET#x}
LABEL m=${STAR#*\*} n=${STAR%\?*} o=${S/b*r/-}
