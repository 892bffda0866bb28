# make test-sdk   both libraries, installed from their packages: against the fake, the real binary
#                 and OpenSSH, with the agent frameworks, and the manual's examples. PYTEST_ARGS
#                 reaches pytest. It needs Node 20 or later, and micromamba.
# make test-sdk-gvisor   their suites for the real binary, with gVisor as the runtime

.PHONY: test-sdk test-sdk-gvisor sdk-fixtures lint-typescript lint-mypy

SETUP_GROUPS_sdk := sdk
SETUP_GROUPS_test-sdk := test fleet distros sdk
SETUP_GROUPS_test-sdk-gvisor := $(SETUP_GROUPS_test-sdk) trixie

SDK_TOOLS := tests/sdk/node_modules/.package-lock.json
# The frameworks need a newer Node than the library does.
CONDA_node22 := nodejs=22
# The oldest Python that the library allows, and a mypy that knows Unpack, as Debian 12's does not.
CONDA_python39 := python=3.9 pip mypy

sdk-fixtures: sdk $(SDK_TOOLS) $(TOOLS)/conda-node22/finished $(TOOLS)/conda-python39/finished

test-sdk: programs fixtures sdk-fixtures lint-mypy
	$(AS_ROOT) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) tests/integration/sdk/sdk_*.py

test-sdk-gvisor: programs fixtures sdk-fixtures $(GVISOR)
	$(ON_GVISOR) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) -k 'real_thing or killed' $(PYTEST_ARGS) \
		tests/integration/sdk/sdk_*.py

lint-mypy: $(TOOLS)/conda-python39/finished
	$(<D)/bin/mypy --strict --cache-dir $(LINT)/mypy src/sdk/python/cowfold

bench: sdk $(SDK_TOOLS)

LINT_SCRIPTS := $(filter %.ts %.js,$(LINT_FILES))

# Before the checks begin, so that `make lint sdk-fixtures` installs each only once.
lint: $(if $(FILES),,$(TSC_INSTALLED) $(SDK_TOOLS))
lint-checks: $(if $(LINT_SCRIPTS),lint-typescript)
lint-typescript: $(TSC_INSTALLED) $(SDK_TOOLS)
	@$(TSC) --project $(TYPESCRIPT) --strict --noEmit
	@tests/sdk/node_modules/.bin/eslint --config tests/sdk/eslint.config.js --max-warnings 0 \
		$(or $(LINT_SCRIPTS),src tests)
