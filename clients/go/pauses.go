package dueline

import (
	"context"
	"math/rand/v2"
	"time"
)

// The first pause hides a blip; the longest bounds how late a recovery is noticed.
const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// pauseAfter is how long to wait before trying again: not at all until each address has had its turn.
func pauseAfter(failures, addresses int) time.Duration {
	if failures%addresses != 0 {
		return 0
	}
	rounds := failures / addresses
	longest := min(firstPause<<min(rounds-1, 16), longestPause)
	return longest/2 + rand.N(longest/2)
}

// sleep reports whether the whole pause passed before ctx ended.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
