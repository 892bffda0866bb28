#!/bin/bash
# Runs inside the guest: every integration test marked "guest". Arguments go to pytest.
set -euo pipefail

echo "Linux $(uname -r), $(systemctl --version | head -n 1 | cut -d ' ' -f 1,2)," \
    "$(stat -f -c %T /sys/fs/cgroup)"

# A login that lasts, begun before the tests' mount namespaces so that they see its /run/user.
exec 3< <(runuser -l user -c 'echo $$; exec sleep infinity' 2>/dev/null)
read -r -u 3 COWFOLD_LOGIN_PID
export COWFOLD_LOGIN_PID COWFOLD_SLOWDOWN=8

# Emulation makes importing a module slow, so name only the files that matter.
mapfile -t files < <(grep -l -w -E 'mark\.guest|as_root_and_user' tests/integration/*/{test,guest}_*.py)
status=0
python3 -m pytest -m guest -v --durations=5 --tb=short -rN "$@" "${files[@]}" | tee /tmp/log || status=$?

count() {
    grep -c -E "^tests/.* ($1) +\[ *[0-9]+%\]$" /tmp/log || true
}
echo "guest: $(count PASSED) passed, $(count 'FAILED|ERROR') failed"
exit "$status"
