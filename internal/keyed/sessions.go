package keyed

// sessions groups the rows of a key that follow each other by less than a gap.
//
// Each key has a list of sessions in order of time. A session that has closed stays in it for
// one more gap, so that a row which belonged to it is late instead of starting one that overlaps.
// Each session has one timer, which is set again if the session has grown when it falls due.
type sessions struct {
	gap    int64
	time   *watermark
	totals *totals
	lists  lists
	spans  paged[session]
	phases paged[phase]
	timers timers
	merges [][2]int32 // found in the current batch
}

type session struct{ start, end int64 }

type phase uint8

const (
	open     phase = iota
	emitted        // only its span is left
	absorbed       // by its neighbour; only its timer is left
)

func (*sessions) prepare(keys *Keys) { keys.encoded() }

func (s *sessions) assign(batch *GroupBatch, firstRow int64, ids []int32, accumulate func()) {
	clocks, keys := s.time.hear(batch.from), batch.keys.encoded()
	for row, t := range batch.times {
		if s.time.refuses(row, t) {
			ids[row] = none
			continue
		}
		ids[row] = s.place(keys.At(row), t, firstRow+int64(row))
		s.time.observe(clocks, row, t)
	}
	accumulate()
	for _, merge := range s.merges {
		s.totals.merge(merge[0], merge[1])
		s.totals.clear(merge[1])
	}
	s.merges = s.merges[:0]
}

// around returns the key's last session that starts by t, and the one after it.
func (s *sessions) around(key []byte, t int64) (prev, next int32) {
	prev, next = s.lists.find(key, 0), none
	for prev != none && s.spans.at(prev).start > t {
		prev, next = s.lists.links.at(prev).prev, prev
	}
	if prev == none {
		return none, next
	}
	link := s.lists.links.at(prev)
	for link.next != none && s.spans.at(link.next).start <= t {
		prev, link = link.next, s.lists.links.at(link.next)
	}
	// The key's next row is likely to fall near this one.
	*s.lists.newest.at(link.key) = prev
	return prev, link.next
}

// place returns the session of a row, or none if it is late.
func (s *sessions) place(key []byte, t, row int64) int32 {
	end := t + s.gap
	prev, next := s.around(key, t)
	reachesNext := next != none && end > s.spans.at(next).start
	switch {
	case prev != none && t < s.spans.at(prev).end:
		span := s.spans.at(prev)
		if span.end <= s.time.mark {
			return none
		}
		span.end = max(span.end, end)
		if reachesNext {
			span.end, *s.phases.at(next) = s.spans.at(next).end, absorbed
			s.lists.unlink(next)
			s.merges = append(s.merges, [2]int32{prev, next})
		}
		return prev
	case end <= s.time.mark:
		return none
	case reachesNext:
		s.spans.at(next).start = t
		return next
	}
	id := s.lists.insert(key, 0, prev, next)
	s.spans.set(id, session{t, end})
	s.phases.set(id, open)
	s.timers.push(timer{at: end, row: row, id: id})
	return id
}

func (s *sessions) collect(by int64, done *finished) {
	for !done.full() {
		due, ok := s.timers.pop(by)
		if !ok {
			return
		}
		switch span, phase := s.spans.at(due.id), *s.phases.at(due.id); {
		case phase == absorbed:
			s.lists.items.give(due.id)
		case phase == emitted:
			s.lists.unlink(due.id)
			s.lists.items.give(due.id)
		case span.end > due.at:
			s.timers.push(timer{at: span.end, row: due.row, id: due.id})
		default:
			done.addWindow(due.id, s.lists.key(due.id), span.start, span.end)
		}
	}
}

func (s *sessions) release(ids []int32, ended bool) {
	if ended {
		return
	}
	s.totals.clear(ids...)
	for _, id := range ids {
		s.retire(id)
	}
}

func (s *sessions) retire(id int32) {
	s.phases.set(id, emitted)
	s.timers.push(timer{at: s.spans.at(id).end + s.gap, id: id})
}

func (s *sessions) numbers() *numbers { return &s.lists.items }

func (s *sessions) size() int64 {
	return s.lists.size() + s.spans.size() + s.phases.size() + s.timers.size()
}
