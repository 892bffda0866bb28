# make test-agents      the real Claude Code, Codex and Gemini CLI, against a scripted model
#                       PYTEST_ARGS='-k codex' picks tests; the first run fetches about 300 MB from npm

.PHONY: test-agents agents

SETUP_GROUPS_test-agents := test
AGENTS := tests/agents/node_modules/.package-lock.json

agents: $(AGENTS)

test-agents: programs $(AGENTS)
	$(AS_ROOT) $(PYTHON) -m pytest tests/agents -n $(PYTEST_WORKERS) $(PYTEST_ARGS)
