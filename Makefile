# `make` builds build/cowfold and its helpers, and installs nothing.
# SANITIZE=1 builds with ASan and UBSan into build/sanitize; WERROR=1 makes warnings errors.
# To cross-compile, set CC and PKG_CONFIG for the target, and BUILD to another directory.

VERSION := 0.1.0
BUILD ?= build$(if $(SANITIZE),/sanitize)
PKG_CONFIG ?= pkg-config
CC_FOR_BUILD ?= cc
PKG_CONFIG_FOR_BUILD ?= pkg-config

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wwrite-strings $(if $(WERROR),-Werror)
# Gives the flags if the compiler and its C library take them without a warning. gcc 11 lacks two.
accepted = $(shell $(CC) -O2 -Werror $(1) -include string.h -fsyntax-only -x c /dev/null \
	2>/dev/null && echo $(1))
hardening = $(or $(call accepted,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3),-U_FORTIFY_SOURCE \
	-D_FORTIFY_SOURCE=2) $(call accepted,-ftrivial-auto-var-init=zero) -fstack-protector-strong \
	-fstack-clash-protection -fPIE
# The compiler is asked once, and only if something is compiled.
HARDENING = $(eval HARDENING := $$(hardening))$(HARDENING)
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -static-libasan -static-libubsan)
DEFINES = -std=gnu17 -D_GNU_SOURCE -DCOWFOLD_VERSION='"$(VERSION)"' -Iinclude \
	-include cowfold/base/libc.h $(FEATURES)
COMPILE = $(CC) $(DEFINES) $(CPPFLAGS) $(WARNINGS) $(HARDENING) -ffunction-sections -fdata-sections \
	$(CFLAGS) -MMD -MP
# musl gives a thread 128 KiB of stack, unless the program asks for what glibc gives.
LINK = $(CC) $(CFLAGS) -Wl,-z,relro,-z,now,-z,stack-size=8388608,--as-needed,--gc-sections $(LDFLAGS)

# pkg-config is asked only when a recipe runs, so that `make setup all` works on a bare machine.
libraries = $(shell $(PKG_CONFIG) --libs $(1))
has_isal = $(shell $(PKG_CONFIG) --exists libisal 2>/dev/null && echo yes)
# The library that reads HTTP for the gateway: llhttp where the system has it, or http_parser.
HTTP_PARSER ?= $(shell $(PKG_CONFIG) --atleast-version=9 libllhttp 2>/dev/null && echo llhttp || \
	echo http_parser)
FEATURES = $(if $(has_isal),-DHAVE_ISAL) $(if $(filter llhttp,$(HTTP_PARSER)),-DHAVE_LLHTTP)
# Each shared library adds to every launch, and libcap only gives names: its archive will do.
LIBCAP = $(if $(filter /%,$(shell $(CC) -print-file-name=libcap.a)),-l:libcap.a,$(call libraries,libcap))
CORE_LIBRARIES = $(call libraries,libcjson) $(LIBCAP) $(LDLIBS)
IMAGE_LIBRARIES = $(call libraries,libarchive libcurl libssl libcrypto libzstd liblzma zlib \
	$(if $(has_isal),libisal)) -pthread
GATEWAY_LIBRARIES = $(call libraries,libssl libcrypto libcares libmnl) -l$(HTTP_PARSER) -pthread

# Init is static, because it runs among the image's libraries. Each launch copies it and each command
# forks it, so it is built on musl where that is installed: a tenth of the size, a millisecond sooner.
SYSROOT = $(shell $(CC) -print-sysroot 2>/dev/null)
MUSL ?= $(patsubst %/rcrt1.o,%,$(wildcard $(SYSROOT)/usr/lib/$(PROCESSOR)-linux-musl/rcrt1.o))
MUSL_HEADERS = -isystem $(SYSROOT)/usr/include/$(PROCESSOR)-linux-musl
with_musl = -nostdlib $(MUSL)/rcrt1.o $(MUSL)/crti.o $(1) $(MUSL)/libc.a -lgcc $(MUSL)/crtn.o

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %_generate.c,$(wildcard $(1))))
CORE := $(call objects,$(patsubst %,src/%/*.c,base spec linux layer git store proto project backend \
	backend/native backend/gvisor keeper client build tools rpc mcp api cli))
IMAGE := $(call objects,rootfs-tools/*.c rootfs-tools/*/*.c)
GATEWAY := $(call objects,src/gateway/*.c)
INIT := $(patsubst %.c,$(BUILD)/static/%.o, \
	$(wildcard src/init/*.c src/proto/init_protocol.c src/linux/privileges.c src/linux/filter.c \
		src/base/fd.c src/base/glob.c src/base/terminal.c src/layer/tree_stream.c \
		src/linux/ipc.c src/linux/static_origin.c))
# The search program runs there too, but is too large to be part of init. No sanitizer is static.
SEARCH := $(patsubst %.c,$(BUILD)/plain/%.o,$(wildcard src/search/*.c) src/spec/file_glob.c \
	src/git/git_index.c src/linux/static_origin.c \
	$(patsubst %,src/base/%.c,buf err fd file glob memory path strv text uuid))

# Each NAME_generate.c is a program for the build machine that prints NAME_generated.c: netlink
# messages, or a syscall filter as BPF for the target's processor.
PROCESSOR = $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
GENERATORS := $(wildcard src/linux/*_generate.c)
GENERATED := $(GENERATORS:src/linux/%_generate.c=$(BUILD)/obj/%_generated.o)

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
PAGES := $(patsubst man/%.md,$(BUILD)/man/%,$(wildcard man/*.md))
PROGRAMS := $(addprefix $(BUILD)/,cowfold cowfold-init cowfold-image cowfold-gateway \
	cowfold-search cowfold-apparmor cowfold-gitlab)

.PHONY: all programs man manual lint-listings unit-tests demo clean
.DELETE_ON_ERROR:
.SECONDARY:

all: programs man
programs: $(PROGRAMS)
man: $(PAGES)
unit-tests: $(UNIT_TESTS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo cc $<
	@$(COMPILE) $(SANITIZERS) -c -o $@ $<

# Another choice of library compiles its one user again.
$(BUILD)/obj/src/gateway/parser.o: $(BUILD)/obj/uses-$(HTTP_PARSER)
$(BUILD)/obj/uses-$(HTTP_PARSER):
	@mkdir -p $(@D) && rm -f $(@D)/uses-* && touch $@

# The assembler includes these, so the compiler does not list them.
$(BUILD)/obj/src/tools/code_session.o: $(wildcard src/tools/drivers/*.*)

$(BUILD)/static/%.o: %.c
	@mkdir -p $(@D)
	@echo cc $<
	@$(COMPILE) $(if $(MUSL),$(MUSL_HEADERS)) -c -o $@ $<

$(BUILD)/plain/%.o: %.c
	@mkdir -p $(@D)
	@echo cc $<
	@$(COMPILE) -c -o $@ $<

$(BUILD)/obj/%_generate: src/linux/%_generate.c
	@mkdir -p $(@D)
	@echo cc $<
	@$(CC_FOR_BUILD) $(DEFINES) $(WARNINGS) -MMD -MP -o $@ $< \
		$(shell $(PKG_CONFIG_FOR_BUILD) --cflags --libs libseccomp libmnl libnftnl)

$(BUILD)/obj/%_generated.c: $(BUILD)/obj/%_generate
	@$< $(PROCESSOR) >$@

$(BUILD)/obj/%_generated.o: $(BUILD)/obj/%_generated.c
	@$(COMPILE) -c -o $@ $<

$(BUILD)/libcowfold.a: $(CORE) $(GENERATED)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/cowfold: $(BUILD)/obj/src/main.o $(BUILD)/libcowfold.a
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(CORE_LIBRARIES)

$(BUILD)/cowfold-init: $(INIT) $(BUILD)/obj/filter_generated.o
	@echo link $@
	@$(LINK) -static-pie -Wl,--no-dynamic-linker -s -o $@ $(if $(MUSL),$(call with_musl,$^),$^)

$(BUILD)/cowfold-search: $(SEARCH)
	@echo link $@
	@$(LINK) -static-pie -Wl,--no-dynamic-linker -s -o $@ $^ $(call libraries,--static libpcre2-8)

$(BUILD)/cowfold-image: $(IMAGE) $(BUILD)/libcowfold.a
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(IMAGE_LIBRARIES) $(CORE_LIBRARIES)

$(BUILD)/cowfold-gateway: $(GATEWAY) $(BUILD)/libcowfold.a
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(GATEWAY_LIBRARIES) $(CORE_LIBRARIES)

$(BUILD)/cowfold-apparmor: src/packaging/apparmor.sh
	@install -D $< $@

$(BUILD)/cowfold-gitlab: src/packaging/gitlab/driver.py
	@install -D $< $@

# The helpers' modules, for unit tests to link against.
$(BUILD)/libhelpers.a: $(filter-out %/main.o,$(IMAGE) $(GATEWAY))
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libhelpers.a $(BUILD)/libcowfold.a
	@mkdir -p $(@D)
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(call libraries,cmocka) $(IMAGE_LIBRARIES) \
		$(GATEWAY_LIBRARIES) $(CORE_LIBRARIES)

# man/NAME.SECTION.md. lowdown takes the underscores of A_B_C for emphasis, and its option against
# that spoils [*OPTION*] too, so they are hidden from it.
$(BUILD)/man/%: man/%.md Makefile
	@mkdir -p $(@D)
	@echo man $<
	@roff=$$(sed 's/\([[:alnum:]]\)_/\1LOWLINE/g' $< | lowdown -s -Tman --out-no-smarty \
		-M title=$(basename $*) -M section=$(subst .,,$(suffix $*)) \
		-M source='cowfold $(VERSION)' -M date=$(shell date -u -r $< +%F)) && \
		printf '%s\n' "$$roff" | sed 's/LOWLINE/_/g' >$@

$(BUILD)/manual_generate: $(BUILD)/obj/src/cli/manual_generate.o $(BUILD)/libcowfold.a
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(CORE_LIBRARIES)

# The manual's lists of commands, options and tools come from the tables that define them.
LISTING_PAGES := man/cowfold.1.md man/cowfold-mcp.1.md

$(BUILD)/manual/%: man/% $(BUILD)/manual_generate
	@mkdir -p $(@D)
	$(BUILD)/manual_generate <$< >$@

manual: $(LISTING_PAGES:man/%=$(BUILD)/manual/%)
	cp $(filter %.md,$^) man/

lint-manual: | $(if $(FILES),,lint-listings)
lint-listings: $(LISTING_PAGES:man/%=$(BUILD)/manual/%)
	@for page in $(filter %.md,$^); do diff -u "man/$${page##*/}" "$$page" || \
		{ echo "Run 'make manual'."; exit 1; }; done

demo: programs
	@tests/demo.sh $(BUILD)/cowfold

clean:
	rm -rf build

-include src/api/types.mk
-include tests/tests.mk
-include src/packaging/packaging.mk
-include tests/distros/distros.mk
-include src/sdk/sdk.mk
-include tests/sdk/sdk.mk
-include $(shell find $(BUILD)/obj $(BUILD)/static $(BUILD)/plain -name '*.d' 2>/dev/null)
