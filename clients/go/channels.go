package dueline

import (
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
)

// A proxy limits the calls that one connection may have open (nginx to 128), and gRPC queues the
// rest. Long calls take at most this many of those places, so that short calls always find one.
const maxLongCallsPerChannel = 64

// A channelSet has the channels on which calls start, and failed ones whose calls have yet to end.
// A failed channel is replaced, since gRPC would wait 30 s before looking its name up again.
type channelSet struct {
	endpoint *endpoint

	mu           sync.Mutex
	addressIndex int
	// These all go to the current address. Short calls use the first.
	current []*channel
	open    map[*channel]bool
	closed  bool
}

type channel struct {
	*grpc.ClientConn
	address          string
	calls, longCalls int
}

// acquire returns the channel for a call, and a function to call when it ends. Long polls and
// streams are long calls.
func (s *channelSet) acquire(isLong bool) (acquired *channel, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, nil, errClosed
	}
	position := slices.IndexFunc(s.current, func(c *channel) bool { return !isLong || c.longCalls < maxLongCallsPerChannel })
	if position >= 0 {
		acquired = s.current[position]
	} else if acquired, err = s.openAnother(); err != nil {
		return nil, nil, err
	}
	acquired.countCall(isLong, 1)
	return acquired, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		acquired.countCall(isLong, -1)
		// A channel that was opened only for long calls goes with the last of them.
		if position := slices.Index(s.current, acquired); position > 0 && acquired.calls == 0 {
			s.current = slices.Delete(s.current, position, position+1)
		}
		s.closeIfUnused(acquired)
	}, nil
}

func (s *channelSet) openAnother() (*channel, error) {
	address := s.endpoint.addresses[s.addressIndex]
	connection, err := s.endpoint.open(address)
	if err != nil {
		return nil, err
	}
	opened := &channel{ClientConn: connection, address: address}
	s.current, s.open[opened] = append(s.current, opened), true
	return opened, nil
}

func (c *channel) countCall(isLong bool, change int) {
	c.calls += change
	if isLong {
		c.longCalls += change
	}
}

// failOver moves later calls to a new channel to the next address, unless another call already has.
func (s *channelSet) failOver(failed *channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if replaced := s.current; slices.Contains(replaced, failed) {
		s.current, s.addressIndex = nil, (s.addressIndex+1)%len(s.endpoint.addresses)
		for _, channel := range replaced {
			s.closeIfUnused(channel)
		}
	}
}

func (s *channelSet) closeIfUnused(channel *channel) {
	if channel.calls == 0 && !slices.Contains(s.current, channel) && s.open[channel] {
		delete(s.open, channel)
		// Closing fails only for a channel that is already closed.
		_ = channel.Close()
	}
}

func (s *channelSet) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

func (s *channelSet) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for channel := range s.open {
		err = errors.Join(err, channel.Close())
	}
	clear(s.open)
	return err
}
