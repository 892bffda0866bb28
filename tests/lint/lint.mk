# Static checks. Each runs again only for the files that changed since they last passed.

.PHONY: lint lint-checks lint-format lint-shell lint-python lint-layers lint-build lint-manual

LINT := build/lint
LINT_JOBS ?= $(shell nproc)

LINT_ALL = .ci/run $(shell find include src rootfs-tools tests man \
	-name node_modules -prune -o -type f -print 2>/dev/null)
LINT_FILES := $(if $(filter lint-checks,$(MAKECMDGOALS)),$(or $(FILES),$(LINT_ALL)))
LINT_C := $(filter %.c,$(LINT_FILES))
LINT_FORMATTED := $(filter %.c %.h,$(LINT_FILES))
LINT_SHELL := $(filter %.sh %.bash .ci/run,$(LINT_FILES))
LINT_PYTHON := $(filter %.py,$(LINT_FILES))
LINT_PAGES := $(filter man/%.md,$(LINT_FILES))

lint:
	@$(MAKE) --silent --keep-going --output-sync -j$(LINT_JOBS) \
		BUILD=$(LINT)/build WERROR=1 CFLAGS=-O2 lint-checks
	@echo "lint: clean"

lint-checks: lint-format lint-shell lint-python lint-layers lint-build lint-manual
lint-checks: $(if $(filter %/action.yml man/cowfold-ci.7.md,$(LINT_FILES)),lint-action)
lint-checks: $(LINT_C:%=$(LINT)/%.tidy)

lint-format:
	@$(if $(LINT_FORMATTED),clang-format --dry-run --Werror $(LINT_FORMATTED))

lint-shell:
	@$(if $(LINT_SHELL),shellcheck --external-sources $(LINT_SHELL))

lint-python:
	@$(if $(LINT_PYTHON),$(PYTHON) -m flake8 $(LINT_PYTHON))

ACTION_LINT := tests/lint/action/node_modules

$(ACTION_LINT)/.package-lock.json: tests/lint/action/package-lock.json
	cd $(<D) && npm ci --silent --ignore-scripts --no-audit --no-fund

.PHONY: lint-action
lint-action: $(ACTION_LINT)/.package-lock.json
	@mkdir -p $(LINT)
	@sed -n '/^```yaml$$/,/^```$$/{/^```/!p}' man/cowfold-ci.7.md >$(LINT)/workflow.yml
	@$(ACTION_LINT)/.bin/action-validator src/packaging/github/action.yml
	@$(ACTION_LINT)/.bin/action-validator $(LINT)/workflow.yml

lint-layers: $(if $(LINT_FORMATTED),programs)
	@$(if $(LINT_FORMATTED),$(PYTHON) tests/lint/layers.py $(BUILD))

lint-build: $(if $(FILES),,all unit-tests)

lint-manual: $(LINT_PAGES:%.md=$(BUILD)/%)
	@$(if $^,mandoc -T lint -W error $^)

# The analyzer walks a large heap, and is quicker on huge pages.
$(LINT)/%.tidy: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1
$(LINT)/%.tidy: % .clang-tidy
	@mkdir -p $(@D)
	@$(COMPILE) -fsyntax-only -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(DEFINES) $(CPPFLAGS) >$@.log 2>&1 || \
		{ grep -A 2 'error: ' $@.log; echo "(in full: $@.log)"; exit 1; }
	@touch $@

-include $(wildcard $(LINT_C:%=$(LINT)/%.tidy.d))
