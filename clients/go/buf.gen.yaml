version: v2
clean: true
inputs:
  - directory: ../../protos
managed:
  enabled: true
  override:
    - file_option: go_package
      path: dueline/v1
      value: dueline/gen/dueline/v1;duelinev1
plugins:
  - local: ../../.tools/protoc-gen-go
    out: gen
    opt: module=dueline/gen
  - local: ../../.tools/protoc-gen-go-grpc
    out: gen
    opt: module=dueline/gen
