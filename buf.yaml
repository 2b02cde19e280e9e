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
  ignore_only:
    # MisfirePolicy.run_immediately has presence, which the release lacks. The wire is the same.
    FIELD_SAME_CARDINALITY:
      - protos/dueline/v1/job.proto
    # The release has no options for Java. They move generated classes, and are not on the wire.
    FILE_SAME_JAVA_MULTIPLE_FILES:
      - protos/dueline/v1
    FILE_SAME_JAVA_OUTER_CLASSNAME:
      - protos/dueline/v1
    FILE_SAME_JAVA_PACKAGE:
      - protos/dueline/v1
