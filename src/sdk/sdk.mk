# make sdk   the libraries' packages, in build/sdk. They are the same for every kind of build.

.PHONY: sdk

SDK := build/sdk
TYPESCRIPT := src/sdk/typescript
NPM_PACKAGE := $(SDK)/cowfold-$(VERSION).tgz
WHEEL := $(SDK)/cowfold-$(VERSION)-py3-none-any.whl
TSC := $(TYPESCRIPT)/node_modules/.bin/tsc
TSC_INSTALLED := $(TYPESCRIPT)/node_modules/.package-lock.json

sdk: $(NPM_PACKAGE) $(WHEEL)

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

# Checking the types needs the agent frameworks, so that is left to `make lint`.
$(NPM_PACKAGE): $(wildcard $(TYPESCRIPT)/src/*.ts $(TYPESCRIPT)/*.json) $(TSC_INSTALLED) \
		man/cowfold-sdk.7.md
	rm -rf $(SDK)/npm
	$(TSC) --project $(TYPESCRIPT) --noCheck --noResolve --outDir $(SDK)/npm/dist
	cp LICENSE $(SDK)/npm/
	cp man/cowfold-sdk.7.md $(SDK)/npm/README.md
	node -p 'JSON.stringify({ ...require("./$(TYPESCRIPT)/package.json"), version: "$(VERSION)", devDependencies: undefined }, null, 2)' \
		>$(SDK)/npm/package.json
	cd $(SDK) && npm pack --offline --silent ./npm

$(WHEEL): src/sdk/python/pyproject.toml $(wildcard src/sdk/python/cowfold/*.py) man/cowfold-sdk.7.md
	rm -rf $(SDK)/python
	mkdir -p $(SDK)
	cp -r src/sdk/python $(SDK)/python
	cp LICENSE $(SDK)/python/
	cp man/cowfold-sdk.7.md $(SDK)/python/README.md
	echo $(VERSION) >$(SDK)/python/VERSION
	cd $(SDK)/python && $(PYTHON) -c 'import setuptools.build_meta as b; b.build_wheel("..")' \
		>log 2>&1 || { cat log; exit 1; }
