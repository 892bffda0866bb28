#compdef cowfold

local line
local -a offers
for line in ${(f)"$(${~words[1]} complete -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
    offers+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
done
if (( $#offers )); then
    _describe cowfold offers
else
    _files
fi
