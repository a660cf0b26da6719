# shellcheck shell=bash
# Completion for weir, rdma-stat, srcd, brokerd and sinkd. Commands, flags, keys and choices come
# from the program's own help.

# _weir_offer PREFIX, with the candidates on standard input
_weir_offer() {
    local word
    while IFS= read -r word; do
        if [[ $word == "$1"* ]]; then COMPREPLY+=("$word"); fi
    done
}

_weir_setting() {
    local program=$1 typed=$2
    if [[ $typed == *=* ]]; then
        # Bash replaces only what follows the "=". With no choices, it completes a file.
        _weir_offer "${typed#*=}" < <("$program" --help-keys | awk -v key="${typed%%=*}" '
            /^[a-z]/ { is_it = $1 == key }
            is_it && sub(/^ *One of: /, "") { gsub(/[,.]/, ""); gsub(/ /, "\n"); print }')
    else
        _weir_offer "$typed" < <("$program" --help-keys | awk '/^[a-z]/ { print $1 "=" }')
        compopt -o nospace +o default 2>/dev/null
    fi
}

_weir() {
    local words help=("$1") line=${COMP_LINE:0:COMP_POINT}
    # COMP_WORDS is also split at "=" and ":", which settings and addresses hold.
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    local typed=${words[-1]} before=${words[-2]}
    if [[ ${1##*/} == weir ]] && ((${#words[@]} > 2)); then help+=("${words[1]}"); fi
    COMPREPLY=()
    if [[ $before == -s || $before == --set || $before == --vary ]]; then
        _weir_setting "$1" "$typed"
    elif [[ $before == --role ]]; then
        _weir_offer "$typed" < <(printf '%s\n' sender broker receiver)
    elif [[ $before == --figure || $before == --rank-by ]]; then
        _weir_offer "$typed" < <("$1" compare --figure '' 2>&1 | sed 's/.*use one of //; s/, /\n/g')
    elif [[ $typed == -* ]]; then
        _weir_offer "$typed" < <({ "${help[@]}" --help 2>/dev/null && echo --help --version; } |
            grep -oE -- '--[a-z][a-z-]*' | sort -u)
    elif ((${#words[@]} == ${#help[@]} + 1)); then
        _weir_offer "$typed" < <("${help[@]}" --help 2>/dev/null | sed -nE 's/^  ([a-z]+)  .*/\1/p')
    fi
}

complete -o default -F _weir weir rdma-stat srcd brokerd sinkd
