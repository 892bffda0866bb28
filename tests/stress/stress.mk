# make stress           fails each system call in turn, kills each process, floods and soaks; slow
#                       PYTEST_ARGS='-k Apply --one-in=10 --part=3' does a tenth of one campaign
# make stress-quick     a seeded share of the same, for CI
# make stress-vm        fails each call that concerns cgroups, in the guest with cgroup v2

.PHONY: stress stress-quick stress-vm

$(BUILD)/tests/tracer: tests/stress/tracer.c
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $<

stress-quick: STRESS_SHARE := -m quick --one-in=100

stress stress-quick: programs $(BUILD)/tests/tracer $(FIXTURE_IMAGES)
	$(AS_ROOT) $(PYTHON) -m pytest tests/stress -n $(PYTEST_WORKERS) $(STRESS_SHARE) $(PYTEST_ARGS)

stress-vm: programs $(BUILD)/tests/tracer $(FIXTURE_IMAGES) guest
	$(AS_ROOT) GUEST_TIMEOUT=3600 tests/vm/run.sh $(GUEST) env COWFOLD_SLOWDOWN=8 python3 -m pytest \
		tests/stress/test_blows.py -k 'fails_once and ([Run- or [Remove-)' --about 'cgroup|clone3' \
		$(PYTEST_ARGS)
