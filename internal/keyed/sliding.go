package keyed

// sliding holds only panes. It sums a window up from them as it closes, in a group that lasts until release.
//
// The timer that a pane starts with falls due before any window that needs the pane. It chains the
// pane to the key's one before. A window is then given by its earliest pane, on a timer at its end whose
// step says which of that pane's windows it is.
type sliding struct {
	windows
	// next holds the number of the pane that follows in a chain, plus one.
	next paged[int32]
	// spent lists the panes whose last window has been collected.
	spent []int32
	// unchained lists the panes from a snapshot that had been chained.
	unchained []int32
}

// maxCopied bounds the values of DISTINCT calls that the windows of one batch copy from their panes.
const maxCopied = 1 << 18

func (s *sliding) collect(by int64, done *finished) {
	s.next.grow(s.groups.ids.next)
	for _, id := range s.unchained {
		pane := s.groups.tag(id)
		s.chain(id, pane, s.firstStart(pane))
	}
	s.unchained = nil
	for most := s.totals.distinctValues() + maxCopied; !done.full() && s.totals.distinctValues() < most; {
		due, ok := s.timers.pop(by)
		if !ok {
			return
		}
		pane := s.groups.tag(due.id)
		first := s.firstStart(pane)
		if due.row < 0 {
			due.row -= opening
			due.step = s.chain(due.id, pane, first)
		} else {
			s.give(due.id, first+int64(due.step)*s.slide, done)
			due.step++
		}
		if start := first + int64(due.step)*s.slide; start <= pane {
			due.at = s.instant(start + s.length)
			s.timers.push(due)
		}
	}
}

// chain links a pane to the key's latest before it, and returns how many windows they share.
func (s *sliding) chain(id int32, pane, firstWindow int64) int32 {
	for pane > firstWindow {
		pane, _ = s.pane(pane - 1)
		if before := s.groups.find(s.groups.key(id), pane); before != none {
			*s.next.at(before) = id + 1
			return int32((pane-firstWindow)/s.slide) + 1
		}
	}
	return 0
}

// give sums up a window from its earliest pane on.
func (s *sliding) give(earliest int32, start int64, done *finished) {
	sum := s.groups.ids.take()
	s.totals.grow(sum + 1)
	for id := earliest; id != none && s.groups.tag(id) < start+s.length; id = *s.next.at(id) - 1 {
		s.totals.merge(sum, id)
		if s.groups.tag(id) < start+s.slide {
			s.spent = append(s.spent, id)
		}
	}
	done.addWindow(sum, s.groups.key(earliest), s.instant(start), s.instant(start+s.length))
}

func (s *sliding) release(sums []int32, _ bool) {
	s.totals.clear(sums...)
	for _, sum := range sums {
		s.groups.ids.give(sum)
	}
	for _, pane := range s.spent {
		s.next.clear(pane)
	}
	s.forget(s.spent)
	s.spent = s.spent[:0]
}

func (s *sliding) size() int64 { return s.windows.size() + s.next.size() }
