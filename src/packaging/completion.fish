# Completion of cowfold for fish.

function __cowfold_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program $words[1]
    set -e words[1]
    $program complete -- $words "$typed" 2>/dev/null | string match -r '.+'
    or __fish_complete_path "$typed"
end

complete -c cowfold -f -a '(__cowfold_offers)'
