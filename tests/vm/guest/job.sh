#!/bin/bash
# Runs the job's command. Its output goes to the second serial port and its status to the third.
stty -F /dev/ttyS1 raw
stty -F /dev/ttyS2 raw
mapfile -d '' command </cowfold/command

# Through a pipe, so that the command sees no terminal. What it leaves running is not waited for.
exec 3> >(exec cat >/dev/ttyS1)
relay=$!
"${command[@]}" >&3 2>&1 3>&-
status=$?
exec 3>&-
timeout 2 tail --pid="$relay" --sleep-interval=0.1 -f /dev/null
echo "$status" >/dev/ttyS2
