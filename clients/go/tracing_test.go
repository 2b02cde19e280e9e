package dueline_test

import _ "go.opentelemetry.io/otel/sdk/trace/tracetest"
