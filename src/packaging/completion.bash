# shellcheck shell=bash
# Completion of cowfold for bash. Where cowfold offers nothing, bash offers files.

_cowfold() {
    local words word line=${COMP_LINE:0:COMP_POINT}
    # Not COMP_WORDS, which splits an image's name at its colon.
    read -r -a words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    local kept=${words[-1]%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        COMPREPLY+=("${word#"$kept"}")
    done < <("${1/#\~/$HOME}" complete -- "${words[@]:1}" 2>/dev/null)
}

complete -o default -F _cowfold cowfold
