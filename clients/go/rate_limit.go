package dueline

import (
	"time"

	pb "dueline/gen/dueline/v1"
)

// A RateLimit lets the tries that name Key cost at most Limit in any window of Per, over all
// servers. The latest limit given for a key applies.
type RateLimit struct {
	Key   string
	Limit int64
	Per   time.Duration
	// Cost is what each try of this run takes of the limit. Default 1.
	Cost int64
	// Shared makes the key span tenants.
	Shared bool
}

func rateMessages(rates []RateLimit) []*pb.KeyRateLimit {
	var messages []*pb.KeyRateLimit
	for _, rate := range rates {
		messages = append(messages, &pb.KeyRateLimit{
			Key: rate.Key, Limit: rate.Limit, PerMs: milliseconds(rate.Per), Cost: rate.Cost, Shared: rate.Shared,
		})
	}
	return messages
}
