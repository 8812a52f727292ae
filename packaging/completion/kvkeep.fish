function __kvkeep_offers
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] complete -- $words[2..] "$current" 2>/dev/null | string match -r '.+'
    or __fish_complete_path "$current"
end
complete -c kvkeep -f -a '(__kvkeep_offers)'
