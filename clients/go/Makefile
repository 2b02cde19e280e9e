# Every target compiles with these flags, so that they all share one build of gRPC and the
# conformance suite finds races too. Leaving out the debugger's tables shortens that build.
FLAGS := -race -gcflags=all=-dwarf=false

TOOLS := $(abspath ../../.tools)
INSTALLED := $(TOOLS)/go-installed

.PHONY: tools generate lint test build

tools: $(INSTALLED)

generate:
	../../.venv/bin/buf generate

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "Run gofmt on: $$unformatted"; exit 1; }
	go vet $(FLAGS) ./...

# `lint` vets, and a second pass would analyse every dependency again.
test:
	go test $(FLAGS) -vet=off -count=1 ./...

build:
	go build $(FLAGS) -o build/conformance ./internal/conformance

$(INSTALLED): Makefile go.mod
	GOBIN=$(TOOLS) go install $(FLAGS) tool
	go mod download
	@touch $@
