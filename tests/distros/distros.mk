# make test-gcc11       builds with gcc 11 on glibc 2.34, and does the main job on that library
# make test-musl        the same on musl, with every library built from source the first time
# make test-newest-gcc, make test-newest-clang
#                       the same with conda-forge's newest compiler, on this machine's libraries
# make test-debian13    `make setup test` on the last commit, in a fresh Debian 13 root; slow
# make test-distros     all of those, one after another
# DISTRO_GOALS='test-unit' adds goals to each build. Warnings are errors in all of them.

DISTRO_BUILDS := gcc11 musl newest-gcc newest-clang
.PHONY: test-distros test-debian13 $(DISTRO_BUILDS:%=test-%)

$(foreach goal,distros debian13 $(DISTRO_BUILDS),$(eval SETUP_GROUPS_test-$(goal) := test distros))

TOOLS := $(abspath $(COWFOLD_FIXTURES))
MACHINE := $(shell uname -m)
CONDA_GCC := bin/$(MACHINE)-conda-linux-gnu-gcc
CONDA_PLATFORM := linux-$(MACHINE:x86_64=64)

# Toolchains. One is fetched only when it is missing: delete it to pick up a newer one.

CONDA_gcc11 := gcc_impl_$(CONDA_PLATFORM)=11 sysroot_$(CONDA_PLATFORM)=2.34 c-ares libarchive \
	libcap libcurl liblzma-devel openssl zlib zstd
CONDA_newest-gcc := gcc_impl_$(CONDA_PLATFORM)
CONDA_newest-clang := clang

$(TOOLS)/conda-%/finished:
	@tests/distros/conda.sh $(@D) $(CONDA_$*)

$(TOOLS)/musl:
	@mkdir -p $(@D)
	$(AS_ROOT) tests/distros/build-musl.sh $@

$(TOOLS)/debian13.tar:
	@mkdir -p $(@D)
	$(AS_ROOT) mmdebstrap --quiet --variant=apt --include=git,ca-certificates trixie $@.root.tar
	$(AS_ROOT) rootfs-tools/scripts/pack-image.sh $@.root.tar $@
	rm -f $@.root.tar

# Builds

# The programs load glibc 2.34 itself. The few libraries that conda-forge lacks are this machine's,
# which is searched last.
OLD := $(TOOLS)/conda-gcc11
OLD_LIBC := $(OLD)/$(MACHINE)-conda-linux-gnu/sysroot/lib64
BUILD_WITH_gcc11 = CC=$(OLD)/$(CONDA_GCC) HTTP_PARSER=http_parser \
	PKG_CONFIG='env PKG_CONFIG_PATH=$(OLD)/lib/pkgconfig pkg-config' \
	CPPFLAGS='-isystem $(OLD)/include -idirafter /usr/include' \
	LDFLAGS='-L$(OLD_LIBC) -L$(OLD_LIBC)/../usr/lib64 -L$(OLD)/lib -L/usr/lib/$(MACHINE)-linux-gnu' \
	LDLIBS='-Wl,--disable-new-dtags,-rpath,$(OLD_LIBC):$(OLD)/lib,-I,$(wildcard $(OLD_LIBC)/ld-linux-*)'

BUILD_WITH_musl = CC=$(MACHINE)-linux-musl-gcc HTTP_PARSER=http_parser \
	PKG_CONFIG='env PKG_CONFIG_LIBDIR=$(TOOLS)/musl/lib/pkgconfig pkg-config --static' \
	CPPFLAGS='-isystem $(TOOLS)/musl/include' LDFLAGS=-L$(TOOLS)/musl/lib

# Only the compiler differs. Much of what gcc warns of, it finds only at -O2.
SYSTEM_LIBRARIES := /usr/lib/$(MACHINE)-linux-gnu
THIS_SYSTEM := --sysroot=/ -B$(SYSTEM_LIBRARIES) -idirafter /usr/include/$(MACHINE)-linux-gnu
BUILD_WITH_newest-gcc = CC='$(TOOLS)/conda-newest-gcc/$(CONDA_GCC) $(THIS_SYSTEM)' CFLAGS=-O2 \
	LDFLAGS=-Wl,-rpath-link,$(SYSTEM_LIBRARIES)
BUILD_WITH_newest-clang = CC='$(TOOLS)/conda-newest-clang/bin/clang -B/usr/bin $(THIS_SYSTEM)'

test-gcc11 test-newest-gcc test-newest-clang: test-%: $(TOOLS)/conda-%/finished
test-musl: $(TOOLS)/musl

$(DISTRO_BUILDS:%=test-%): test-%: $(COWFOLD_FIXTURES)/busybox.tar
	$(MAKE) programs $(DISTRO_GOALS) BUILD=build/$* SANITIZE= WERROR=1 CFLAGS=-O1 $(BUILD_WITH_$*)
	$(AS_ROOT) tests/distros/smoke.sh build/$* $(COWFOLD_FIXTURES)/busybox.tar

test-debian13: $(TOOLS)/debian13.tar $(BUILD)/npmrc
	$(AS_ROOT) tests/fresh/run.sh $< tests/distros/debian13.sh tests/fresh/readme.sh $(BUILD)/npmrc \
		/etc/ssl/certs/ca-certificates.crt

test-distros:
	@set -e; for goal in $(DISTRO_BUILDS) debian13; do $(MAKE) test-$$goal; done
