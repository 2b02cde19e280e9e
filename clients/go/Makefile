PROTOC_GEN_GO := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GEN_GO_GRPC := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# Every target compiles with the race detector, so that they all share one build of gRPC.
# The conformance suite uses the same flag, and so finds races too.
FLAGS := -race

.PHONY: tools generate lint test build

tools:
	GOBIN=$(abspath ../../.tools) go install $(PROTOC_GEN_GO)
	GOBIN=$(abspath ../../.tools) go install $(PROTOC_GEN_GO_GRPC)
	go mod download

generate:
	../../.venv/bin/buf generate

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "Run gofmt on: $$unformatted"; exit 1; }
	go vet $(FLAGS) ./...

test:
	go test $(FLAGS) -count=1 ./...

build:
	go build $(FLAGS) -o build/conformance ./internal/conformance
