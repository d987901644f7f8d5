package executor

// sequencer hands tasks that arrive in any order to one goroutine in their own.
type sequencer struct {
	arrivals chan *task
	early    []*task // a ring: at most one window of numbers is in flight
	next     int64
}

func newSequencer(window int) *sequencer {
	return &sequencer{arrivals: make(chan *task, window), early: make([]*task, window)}
}

func (s *sequencer) add(t *task) { s.arrivals <- t }

// again makes the task that was taken last the next one too.
func (s *sequencer) again() { s.next-- }

func (s *sequencer) close() { close(s.arrivals) }

// take returns the next task. It returns nil once closed, or if the task is not there and wait is false.
func (s *sequencer) take(wait bool) *task {
	slot := &s.early[s.next%int64(len(s.early))]
	for *slot == nil {
		if !wait && len(s.arrivals) == 0 {
			return nil
		}
		arrived, open := <-s.arrivals
		if !open {
			return nil
		}
		s.early[arrived.number%int64(len(s.early))] = arrived
	}
	t := *slot
	*slot = nil
	s.next++
	return t
}
