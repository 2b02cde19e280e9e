// Package dueline enqueues runs on a Dueline server, and works on them.
//
// A [Client] adds runs and waits for their results; [Client.API] reaches every other call. A
// [Worker] takes runs and calls the functions given to [Handle]. It sends heartbeats, reconnects
// and drains by itself. Delivery is at least once, so make handlers safe to repeat.
//
// A handler can remember a [Step] and wait for a time, a signal or its children. Package
// [dueline/duelinetest] runs one in a unit test, with no server.
//
// A call that the server refuses, or would refuse, returns a gRPC status error that names the
// field and the cause. Read its code with [google.golang.org/grpc/status.Code].
package dueline
