# make test-compat      CPython's tests of the operating system, in sandboxes, as root and as a user
#                       PYTEST_ARGS='-k test_os' picks modules; exceptions.txt lists what may fail

.PHONY: test-compat

test-compat: programs
	$(AS_ROOT) $(PYTHON) -m pytest tests/compat -n $(PYTEST_WORKERS) $(PYTEST_ARGS)
