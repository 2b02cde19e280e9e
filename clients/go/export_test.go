package dueline

import "time"

// SetFlushTime lets a test outlast the flush without waiting for seconds.
func SetFlushTime(worker *Worker, limit time.Duration) { worker.flushTime = limit }

// DerivedID makes a step's key from its path.
var DerivedID = derivedID
