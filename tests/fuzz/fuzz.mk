# make fuzz             each target under libFuzzer, ASan and UBSan, for FUZZ_SECONDS (600) of
#                       processor time
#                       FUZZ_TARGETS='dns layer' picks targets; corpora stay in build/fuzz/
# make fuzz-quick       a fixed number of runs of each, from its seeds alone

.PHONY: fuzz fuzz-quick fuzz-programs

FUZZ := build/fuzz
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(FUZZ)/bin/%)
FUZZ_RUN = $(AS_ROOT) $(PYTHON) tests/fuzz/run.py

# Clang does not say by itself that ASan is on, which tasks must know to switch stacks.
FUZZ_CC := clang -O1 -gline-tables-only -fno-omit-frame-pointer -D__SANITIZE_ADDRESS__ \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
fuzz_objects = $(patsubst $(BUILD)/%,$(FUZZ)/%,$(1))

# The functions that a target replaces with its own __wrap_NAME.
fuzz_wraps = $(shell sed -n 's/^[a-z].*__wrap_\([a-z_]*\)[^a-z_].*/-Wl,--wrap=\1/p' \
	$(patsubst $(FUZZ)/obj/%.o,%.c,$(filter $(FUZZ)/obj/tests/%,$(1))))

$(FUZZ)/obj/%.o: %.c
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(DEFINES) $(CPPFLAGS) -MMD -MP -c -o $@ $<

$(FUZZ)/libcowfold.a: $(call fuzz_objects,$(CORE) $(filter-out %/main.o,$(IMAGE) $(GATEWAY)))
	@rm -f $@
	@$(AR) qcs $@ $^

$(FUZZ)/bin/dns $(FUZZ)/bin/connection: $(FUZZ)/obj/tests/fuzz/gateway.o
$(FUZZ)/bin/layer $(FUZZ)/bin/manifest: $(FUZZ)/obj/tests/fuzz/script.o
$(addprefix $(FUZZ)/bin/,api replies rpc): $(FUZZ)/obj/tests/fuzz/server.o
$(addprefix $(FUZZ)/bin/,layer manifest record replies): $(FUZZ)/obj/tests/fuzz/scratch.o

$(FUZZ)/bin/%: $(FUZZ)/obj/tests/fuzz/fuzz_%.o $(FUZZ)/obj/tests/fuzz/fuzz.o $(FUZZ)/libcowfold.a \
		$(GENERATED)
	@mkdir -p $(@D)
	@echo link $@
	@$(FUZZ_CC) $(call fuzz_wraps,$^) -o $@ $(filter %.o,$^) $(filter %.a,$^) \
		$(IMAGE_LIBRARIES) $(GATEWAY_LIBRARIES) $(CORE_LIBRARIES)

fuzz-programs: $(FUZZ_PROGRAMS)

fuzz: $(FUZZ_PROGRAMS)
	@$(FUZZ_RUN) --seconds $(FUZZ_SECONDS) $(FUZZ) $(FUZZ_TARGETS)

fuzz-quick: $(FUZZ_PROGRAMS)
	@$(FUZZ_RUN) --quick $(FUZZ) $(FUZZ_TARGETS)

-include $(shell find $(FUZZ)/obj -name '*.d' 2>/dev/null)
