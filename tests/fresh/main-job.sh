#!/bin/bash
# The main job, by whichever cowfold is on the PATH: a command, an image, the gateway and MCP.
# Takes the busybox archive. Run it in a network namespace with no way out.
set -euo pipefail

check() {
    [[ $2 == *"$3"* ]] || {
        printf '%s: expected %q in: %s\n' "$1" "$3" "$2" >&2
        exit 1
    }
    passed=$((${passed:-0} + 1))
}

request() {
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' "$@" >&"${server[1]}"
    read -r -t 60 reply <&"${server[0]}"
}

check host "$(cowfold run host -- python3 -c 'print(6 * 7)')" 42
cowfold image import "$1" busybox >/dev/null
check gateway "$(cowfold run --allow example.test busybox wget http://denied.test 2>&1)" \
    '--allow denied.test'

coproc server { cowfold mcp --default-image busybox; }
request 1 initialize '{"protocolVersion":"2025-11-25","capabilities":{}}'
request 2 tools/call '{"name":"execute_command","arguments":{"command":"expr 6 \\* 7"}}'
check mcp "$reply" '"stdout":"42\n"'
input=${server[1]}
exec {input}>&-
wait

cowfold image rm busybox >/dev/null
echo "$(id -un): $passed passed, 0 failed"
