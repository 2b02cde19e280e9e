PROTOC_GEN_GO := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GEN_GO_GRPC := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# Every target compiles with the race detector, so that they all share one build of gRPC.
# The conformance suite uses the same flag, and so finds races too.
FLAGS := -race

TOOLS := $(abspath ../../.tools)
INSTALLED := $(TOOLS)/go-installed

.PHONY: tools generate lint test build

tools: $(INSTALLED)

generate:
	../../.venv/bin/buf generate

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "Run gofmt on: $$unformatted"; exit 1; }
	go vet $(FLAGS) ./...

test:
	go test $(FLAGS) -count=1 ./...

build:
	go build $(FLAGS) -o build/conformance ./internal/conformance

$(INSTALLED): Makefile go.mod
	GOBIN=$(TOOLS) go install $(FLAGS) $(PROTOC_GEN_GO)
	GOBIN=$(TOOLS) go install $(FLAGS) $(PROTOC_GEN_GO_GRPC)
	go mod download
	@touch $@
