package main

import (
	"sync"
	"time"
)

// starts records which runs' handlers have started.
type starts struct {
	mutex       sync.Mutex
	allStarted  *sync.Cond
	numbers     map[int]bool
	awaited     int
	first, last time.Time
}

func newStarts() *starts {
	s := &starts{numbers: map[int]bool{}}
	s.allStarted = sync.NewCond(&s.mutex)
	return s
}

func (s *starts) note(n int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.last = time.Now()
	if len(s.numbers) == 0 {
		s.first = s.last
	}
	s.numbers[n] = true
	if len(s.numbers) == s.awaited {
		s.allStarted.Signal()
	}
}

// firstAndLast waits for that many different runs, and gives seconds since the Unix epoch.
func (s *starts) firstAndLast(runs int) []float64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.awaited = runs
	for len(s.numbers) < runs {
		s.allStarted.Wait()
	}
	return []float64{float64(s.first.UnixMicro()) / 1e6, float64(s.last.UnixMicro()) / 1e6}
}
