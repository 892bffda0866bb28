# make setup            installs the packages that the other named goals need; alone, all of them,
#                       or those of the goals in SETUP_FOR='...'
# make test             unit and integration tests; SANITIZE=1 runs them under ASan and UBSan
#                       PYTEST_ARGS='-k limits -x' and PYTEST_FILES='...' reach pytest
# make test-vm          the tests that need systemd, cgroup v2 or the oldest kernel, in a guest
#                       PYTEST_ARGS as above; GUEST_COMMAND='...' runs one shell command instead
# make test-histories   2,000 random histories of work on a project; make test plays a few
# make test-fleet       a real OpenSSH server and a real two-node Slurm; PYTEST_ARGS as above
# make test-pipelines   real PostgreSQL and Redis, the GitHub action and the GitLab driver
# make test-dockerfiles a corpus of Dockerfiles, built by cowfold and by Docker from Debian 13
# make test-arm64       cross-compiles, then runs unit tests and sandboxes in an emulated guest
# make test-llhttp      the network's tests, with the gateway built on llhttp from Debian 13
# make test-gvisor      sandboxes on gVisor's kernel, with runsc from Debian 13
# make test-gvisor-all  all the integration tests on it, where test-gvisor takes a sample; slow
# make test-clone       clones the last commit by URL, installs it, and uses it from elsewhere
# make test-deb         checks the package with lintian, then installs and uses it in a fresh root
# make test-fresh       the README's two commands, on the last commit, in a fresh root; slow
# make lint             every static check; FILES='...' checks only those files
# make bench            cowfold beside its peers; BENCH_ARGS='start mcp' picks topics
# make bench-vm         what cgroup v2 and a systemd scope add to a start, in the guest
# make fixtures         the images, clients and last release that tests use; see COWFOLD_FIXTURES

.PHONY: setup fixtures test test-unit test-integration test-vm test-fleet test-arm64
.PHONY: test-pipelines services test-dockerfiles engine
.PHONY: test-llhttp test-gvisor test-gvisor-all test-clone test-deb test-fresh bench bench-vm guest arm64

COWFOLD_FIXTURES ?= build/fixtures
PYTEST_WORKERS ?= 2
PYTEST_FILES ?= tests/integration

# The distribution's interpreter is the one that sees the packages of `make setup`.
PYTHON := /usr/bin/python3 -B -s
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
# Where AppArmor restricts user namespaces, `make setup` has loaded a profile for the tests to enter.
IN_PROFILE = $(and $(wildcard /etc/apparmor.d/cowfold-tests),$(shell grep -s -x 1 \
	/proc/sys/kernel/apparmor_restrict_unprivileged_userns),aa-exec -p cowfold-tests --)
AS_ROOT = $(SUDO) $(IN_PROFILE) env PATH="$$PATH:/usr/sbin:/sbin" CI="$(CI)" PYTHONDONTWRITEBYTECODE=1 \
	COWFOLD_BUILD="$(abspath $(BUILD))" COWFOLD_FIXTURES="$(abspath $(COWFOLD_FIXTURES))"

# Setup

SETUP_GROUPS_fixtures := test
SETUP_GROUPS_test := test
SETUP_GROUPS_test-unit := test
SETUP_GROUPS_test-integration := test
SETUP_GROUPS_unit-tests := test
SETUP_GROUPS_test-vm := test guest
SETUP_GROUPS_test-fleet := test fleet
SETUP_GROUPS_test-pipelines := test
SETUP_GROUPS_test-dockerfiles := test trixie
SETUP_GROUPS_test-arm64 := test guest arm64
SETUP_GROUPS_test-llhttp := test trixie
SETUP_GROUPS_test-gvisor := test trixie
SETUP_GROUPS_test-gvisor-all := test trixie
SETUP_GROUPS_test-histories := test
SETUP_GROUPS_test-clone := test
SETUP_GROUPS_test-deb := test deb
SETUP_GROUPS_test-compat := test compat
SETUP_GROUPS_test-fresh := test
SETUP_GROUPS_stress := test
SETUP_GROUPS_stress-quick := test
SETUP_GROUPS_stress-vm := test guest
SETUP_GROUPS_fuzz := fuzz
SETUP_GROUPS_fuzz-quick := fuzz
SETUP_GROUPS_fuzz-programs := fuzz
SETUP_GROUPS_deb := deb
SETUP_GROUPS_lint := lint sdk
SETUP_GROUPS_bench := test bench trixie sdk
SETUP_GROUPS_bench-vm := test guest
SETUP_FOR := $(or $(filter-out setup,$(MAKECMDGOALS)),test-vm test-fleet test-arm64 \
	test-llhttp deb lint bench fuzz)
SETUP_GROUPS = $(sort build $(foreach goal,$(SETUP_FOR),$(SETUP_GROUPS_$(goal))))

setup:
	@$(if $(MAKE_RESTARTS),,tests/setup/install.sh $(SETUP_GROUPS) && $(SETUP_APPARMOR))

# Make remakes an included file before any goal, even under -j, and then starts afresh. So the
# other goals are read on a machine that has their compiler and libraries. Not under -n, though.
ifneq ($(filter setup,$(MAKECMDGOALS)),)
ifeq ($(MAKE_RESTARTS)$(findstring n,$(firstword -$(MAKEFLAGS))),)
$(shell mkdir -p build && touch build/setup.mk)
include build/setup.mk
build/setup.mk: setup
	@touch -r Makefile $@
endif
endif

# Fixtures. An image is rebuilt only when it is missing: delete it to pick up newer packages.

FIXTURE_IMAGES := $(COWFOLD_FIXTURES)/busybox.tar $(COWFOLD_FIXTURES)/debian.tar
SDK_CLIENTS := tests/clients/node_modules/.package-lock.json
RELEASE := $(COWFOLD_FIXTURES)/release-$(file <tests/integration/upgrade/release)

fixtures: $(FIXTURE_IMAGES) $(SDK_CLIENTS) $(RELEASE)

$(FIXTURE_IMAGES): $(COWFOLD_FIXTURES)/%.tar:
	@mkdir -p $(@D)
	$(AS_ROOT) rootfs-tools/scripts/build-$*.sh $@

$(RELEASE): $(COWFOLD_FIXTURES)/release-%:
	@mkdir -p $(@D)
	@tests/setup/build-release.sh $* $@

# The name holds a checksum of the recipe, so that a cached guest is never out of date.
fixture_from = $(COWFOLD_FIXTURES)/$(1)-$(firstword $(shell { tests/setup/group.sh build; \
	cat tests/vm/kernel.sh tests/vm/guest/* $(2); } | cksum))
GUEST := $(call fixture_from,guest,tests/vm/build-guest.sh tests/vm/packages.txt)
ARM64 := $(call fixture_from,arm64,tests/arm64/build-sysroot.sh)

guest: $(GUEST)/root.ext4

$(GUEST)/root.ext4:
	@mkdir -p $(@D)
	$(AS_ROOT) tests/vm/build-guest.sh $(@D)

$(ARM64):
	PATH="$$PATH:/usr/sbin:/sbin" tests/arm64/build-sysroot.sh $@

ARM64_ROOT := $(abspath $(ARM64))/root
ARM64_PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) \
	PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig pkg-config

arm64: $(ARM64)
	$(MAKE) programs unit-tests BUILD=build/arm64 SANITIZE= WERROR=1 CFLAGS=-O2 \
		CC='aarch64-linux-gnu-gcc --sysroot=$(ARM64_ROOT)' AR=aarch64-linux-gnu-ar \
		PKG_CONFIG='env $(ARM64_PKG_CONFIG)'

# Tests

test: test-unit test-integration

test-unit: unit-tests
	@failed=0; for program in $(UNIT_TESTS); do \
		echo "$$program"; $(AS_ROOT) unshare --net "$$program" || failed=1; \
	done; exit $$failed

test-integration: all fixtures | $(if $(filter test,$(MAKECMDGOALS)),test-unit)
	$(AS_ROOT) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) $(PYTEST_FILES)

# Passed through the environment, so that no quoting is lost on the way.
test-vm: export GUEST_JOB = $(value GUEST_COMMAND)
test-vm: programs $(FIXTURE_IMAGES) guest
	@$(AS_ROOT) tests/vm/run.sh $(GUEST) \
		$(if $(value GUEST_COMMAND),sh -c "$$GUEST_JOB",tests/vm/suite.sh $(PYTEST_ARGS))
	@$(if $(PYTEST_ARGS)$(value GUEST_COMMAND),,$(AS_ROOT) tests/vm/run.sh $(GUEST) tests/vm/reboot.sh)

test-histories: programs $(FIXTURE_IMAGES)
	$(AS_ROOT) COWFOLD_HISTORIES=2000 $(PYTHON) -m pytest -q -n $(PYTEST_WORKERS) $(PYTEST_ARGS) \
		tests/integration/project/test_project_model.py

test-fleet: programs fixtures
	$(AS_ROOT) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) tests/integration/fleet/fleet_*.py

SERVICES := $(COWFOLD_FIXTURES)/services

services: $(SERVICES)

$(SERVICES):
	tests/setup/build-services.sh $@

test-pipelines: all $(FIXTURE_IMAGES) services
	$(AS_ROOT) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) tests/integration/pipelines/pipeline_*.py

ENGINE := $(COWFOLD_FIXTURES)/engine

engine: $(ENGINE)

$(ENGINE):
	tests/setup/fetch-trixie.sh $@ docker.io /usr/sbin/dockerd

# One worker, since each would have Docker build the whole corpus.
test-dockerfiles: programs $(COWFOLD_FIXTURES)/busybox.tar engine
	$(AS_ROOT) $(PYTHON) -m pytest $(PYTEST_ARGS) tests/integration/dockerfiles/dockerfile_*.py

test-arm64: arm64
	$(AS_ROOT) tests/arm64/run.sh $(ARM64) build/arm64

LLHTTP := $(abspath $(COWFOLD_FIXTURES))/llhttp

$(LLHTTP):
	tests/setup/fetch-trixie.sh $@ libllhttp-dev /usr/include/llhttp.h '/usr/lib/*/libllhttp.a'

test-llhttp: $(LLHTTP)
	$(MAKE) test-integration BUILD=$(BUILD)/llhttp HTTP_PARSER=llhttp CPPFLAGS='-isystem $<' \
		LDFLAGS=-L$< PYTEST_FILES=tests/integration/network

GVISOR := $(abspath $(COWFOLD_FIXTURES))/gvisor
ON_GVISOR = $(AS_ROOT) COWFOLD_TEST_RUNTIME=gvisor COWFOLD_SLOWDOWN=3

$(GVISOR):
	tests/setup/fetch-trixie.sh $@ runsc /usr/bin/runsc

test-gvisor: all fixtures $(GVISOR)
	$(AS_ROOT) COWFOLD_SLOWDOWN=3 $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) \
		tests/integration/gvisor/gvisor_*.py
	$(ON_GVISOR) COWFOLD_TEST_SAMPLE=1 $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) $(PYTEST_FILES)

test-gvisor-all: all fixtures $(GVISOR)
	$(ON_GVISOR) $(PYTHON) -m pytest -n $(PYTEST_WORKERS) $(PYTEST_ARGS) $(PYTEST_FILES)

test-clone: $(COWFOLD_FIXTURES)/busybox.tar
	+tests/fresh/clone.sh $<

test-deb: deb $(FIXTURE_IMAGES)
	lintian --fail-on error $(BUILD)/cowfold_$(VERSION)_*.deb
	$(AS_ROOT) tests/fresh/run.sh $(COWFOLD_FIXTURES)/debian.tar tests/fresh/package.sh \
		$(BUILD)/cowfold_$(VERSION)_*.deb $(COWFOLD_FIXTURES)/busybox.tar tests/fresh/main-job.sh

.PHONY: $(BUILD)/npmrc
$(BUILD)/npmrc:
	@mkdir -p $(@D)
	echo "registry=$$(npm config get registry)" >$@

test-fresh: $(COWFOLD_FIXTURES)/debian.tar $(BUILD)/npmrc
	$(AS_ROOT) tests/fresh/run.sh $< tests/fresh/readme.sh $(BUILD)/npmrc \
		/etc/ssl/certs/ca-certificates.crt

bench: all services engine $(FIXTURE_IMAGES) $(GVISOR)
	$(AS_ROOT) $(PYTHON) tests/bench $(BENCH_ARGS)

bench-vm: programs $(FIXTURE_IMAGES) guest
	@$(AS_ROOT) tests/vm/run.sh $(GUEST) python3 tests/bench/guest.py

include tests/agents/agents.mk
include tests/compat/compat.mk
include tests/fuzz/fuzz.mk
include tests/lint/lint.mk
include tests/stress/stress.mk
