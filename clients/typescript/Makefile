BIN := node_modules/.bin
INSTALLED := node_modules/.installed
BUILT := build/.built
SOURCES := $(shell find src conformance test -name '*.ts') tsconfig.json

.PHONY: tools generate lint build test

tools: $(INSTALLED)

generate: $(INSTALLED)
	../../.venv/bin/buf generate

lint: $(INSTALLED)
	$(BIN)/tsc --noEmit
	$(BIN)/biome ci --error-on-warnings --colors=off

build: $(BUILT)

test: $(BUILT)
	node --test --test-reporter=spec --test-timeout=240000 build/test/all.js

$(INSTALLED): package.json
	npm install --loglevel=error --ignore-scripts
	@touch $@

$(BUILT): $(INSTALLED) $(SOURCES)
	rm -rf build
	$(BIN)/tsc
	@touch $@
