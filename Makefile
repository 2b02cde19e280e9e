# `make run` and `make test` do all their own set-up; they need only Python 3.11.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The last release, with which the API must stay compatible.
RELEASE := 65e06f9
PROTOC := .tools/protoc
# For `make test-versions`: the newest Python that the SDK supports, and the two environments.
NEWEST_PYTHON ?= python3.14
OLDEST := .tools/oldest
NEWEST := .tools/newest
# The part of the SDK that runs shell commands, which Windows cannot.
POSIX_ONLY := dueline/_hosting/
# The clients whose toolchain is here. `make test` says loudly which are not.
CLIENTS := $(if $(shell command -v go),go) $(if $(shell command -v npm),typescript)
ABSENT := $(filter-out $(CLIENTS),go typescript)
# Side by side, as much of their time is spent waiting.
each_client = printf '%s\n' $(CLIENTS) | xargs -P 2 -I {} $(MAKE) -C clients/{} $(1)
# Runs a command if its program is here. Otherwise it says so loudly, and in CI it fails.
unless_missing = PATH="$$PATH:$(CURDIR)/.tools"; if command -v $(1) >/dev/null; then $(2); \
	else echo "!!!!! NOT CHECKED: $@, as $(1) is missing"; test -z "$(CI)"; fi

# Tests start many processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-versions test-image tools lint lint-chart lint-rust generate check-generated bench chaos fuzz

run: $(INSTALLED)
	@$(BIN)/dueline dev examples.quickstart --jobs examples/jobs.toml

test: tools
	@$(call each_client,test)
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not slow"
	@for client in $(ABSENT); do echo "!!!!! NOT TESTED: the $$client client; its toolchain is missing"; done
	@test -z "$(and $(CI),$(ABSENT))"

test-slow: tools
	$(BIN)/pytest -q -n 4 --dist worksteal -m slow

test-versions: $(OLDEST)/installed $(NEWEST)/installed
	$(OLDEST)/bin/pytest -q -n 4 --dist worksteal -m "not slow" tests/sdk
	$(NEWEST)/bin/pytest -q -n 4 --dist worksteal -m "not slow" tests/sdk
	$(NEWEST)/bin/pytest -q -n 3 --dist worksteal tests/frameworks

test-image: $(INSTALLED)-dev
	$(BIN)/pytest -q tests/image

tools: $(INSTALLED)-dev
	@$(call each_client,tools)

lint: tools $(INSTALLED)-bench lint-chart lint-rust
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy benchmarks examples/*.py
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --package dueline \
		--exclude $(POSIX_ONLY) --follow-imports silent
	$(BIN)/lint-imports
	$(BIN)/buf lint
	@if git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null; \
	then git archive $(RELEASE) buf.yaml protos | $(BIN)/buf breaking --against '-#format=tar'; \
	else echo "!!!!! NOT CHECKED: the protos against the release, which this clone lacks"; test -z "$(CI)"; fi
	$(BIN)/buf format --diff --exit-code
	@$(call each_client,lint)

lint-chart:
	@$(call unless_missing,helm,for values in deploy/chart/examples/*.yaml; \
		do helm lint --quiet --strict deploy/chart --values $$values || exit 1; done)

lint-rust:
	@$(call unless_missing,cargo,cd examples/rust_worker && cargo fmt --check && \
		cargo clippy --quiet -- --deny warnings)

generate: tools
	scripts/generate
	@$(call each_client,generate)

GENERATED := protos clients/python/dueline/v1 clients/go/gen clients/typescript/src/gen \
	service/dueline_server/api/descriptors.binpb
check-generated: generate
	@test -z "$$(git status --porcelain -- $(GENERATED) | tee /dev/stderr)" || \
		{ echo "Generated code is stale: run 'make generate' and commit."; exit 1; }

bench: $(INSTALLED)-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(INSTALLED)-dev
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(INSTALLED)-fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv==0.13.15

$(INSTALLED): pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	@touch $@

$(INSTALLED)-dev: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable . --group dev
	@touch $@

$(INSTALLED)-bench: $(INSTALLED)-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group bench
	@touch $@

$(INSTALLED)-fuzz: $(INSTALLED)-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group fuzz
	@touch $@

$(OLDEST)/installed: pyproject.toml clients/python/pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(OLDEST)/bin/python clients/python/pyproject.toml \
		--all-extras --no-deps --resolution lowest-direct --output-file $(OLDEST)/constraints.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST)/bin/python --editable . --group dev \
		--constraints $(OLDEST)/constraints.txt
	@touch $@

$(NEWEST)/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST)/bin/python --editable . --group dev --group frameworks
	@touch $@

# Generated code refuses a runtime older than its generator, so this version is the oldest grpcio
# that the SDK declares. It needs an old protobuf, and therefore an environment of its own.
$(PROTOC)/installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(PROTOC)
	$(BIN)/uv pip install --quiet --python $(PROTOC)/bin/python grpcio-tools==1.66.0
	@touch $@
