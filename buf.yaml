version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENT_FIELD
    - COMMENT_MESSAGE
    - COMMENT_RPC
breaking:
  use:
    - FILE
  except:
    # The level only tells the SDKs which calls to retry, and is not on the wire.
    - RPC_SAME_IDEMPOTENCY_LEVEL
