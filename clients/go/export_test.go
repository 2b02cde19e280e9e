package dueline

import "time"

// SetFlushTime lets a test outlast the flush without waiting for seconds.
func SetFlushTime(worker *Worker, limit time.Duration) { worker.flushTime = limit }

// SetBlockedParentWait shortens the time after which a blocked parent is logged.
func SetBlockedParentWait(client *Client, limit time.Duration) { client.blockedParentWait = limit }

// DerivedID makes a step's key from its path.
var DerivedID = derivedID
