# make stress           fails each system call in turn, kills each process, floods and soaks; slow
#                       PYTEST_ARGS='-k Apply --one-in=10 --part=3' does a tenth of one campaign
# make stress-quick     a seeded share of the same, for CI

.PHONY: stress stress-quick

$(BUILD)/tests/tracer: tests/stress/tracer.c
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $<

stress-quick: STRESS_SHARE := -m quick --one-in=100

stress stress-quick: programs $(BUILD)/tests/tracer $(FIXTURE_IMAGES)
	$(AS_ROOT) $(PYTHON) -m pytest tests/stress -n $(PYTEST_WORKERS) $(STRESS_SHARE) $(PYTEST_ARGS)
