# The libraries' types come from the tables, as the manual's lists do: `make manual` writes both, and
# lint fails when either is stale.

.PHONY: sdk-types lint-sdk-types

TYPES_typescript := src/sdk/typescript/src/generated.ts
TYPES_python := src/sdk/python/cowfold/_generated.py

$(BUILD)/types_generate: $(BUILD)/obj/src/api/types_generate.o $(BUILD)/libcowfold.a
	@echo link $@
	@$(LINK) $(SANITIZERS) -pie -o $@ $^ $(CORE_LIBRARIES)

$(BUILD)/types/%: $(BUILD)/types_generate
	@mkdir -p $(@D)
	@$< $* >$@

manual: sdk-types
sdk-types: $(BUILD)/types/typescript $(BUILD)/types/python
	cp $(BUILD)/types/typescript $(TYPES_typescript)
	cp $(BUILD)/types/python $(TYPES_python)

lint-listings: lint-sdk-types
lint-sdk-types: $(BUILD)/types/typescript $(BUILD)/types/python
	@diff -u $(TYPES_typescript) $(BUILD)/types/typescript && \
		diff -u $(TYPES_python) $(BUILD)/types/python || { echo "Run 'make manual'."; exit 1; }
