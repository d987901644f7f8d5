package keyed

// This file stores one group's running result for each kind of accumulator. Loading needs a group that is clear.

func (t totals) save(e *encoder, group int32) {
	for _, total := range t {
		total.save(e, group)
	}
}

func (t totals) load(d *decoder, group int32) {
	t.grow(group + 1)
	for _, total := range t {
		total.load(d, group)
	}
}

func (c *counter) save(e *encoder, group int32) { e.number(*c.at(group)) }

func (c *counter) load(d *decoder, group int32) { *c.at(group) = d.number() }

func (s *wholeSum) save(e *encoder, group int32) {
	t := s.at(group)
	e.number(int64(t.low))
	e.number(t.high)
	e.number(t.count)
}

func (s *wholeSum) load(d *decoder, group int32) {
	*s.at(group) = wholeTotal{low: uint64(d.number()), high: d.number(), count: d.number()}
}

func (s *floatSum) save(e *encoder, group int32) {
	t := s.at(group)
	e.float(t.sum)
	e.number(t.count)
}

func (s *floatSum) load(d *decoder, group int32) {
	*s.at(group) = floatTotal{sum: d.float(), count: d.number()}
}

func (s *decimalSum) save(e *encoder, group int32) {
	t := s.at(group)
	e.number(int64(t.low))
	e.number(int64(t.middle))
	e.number(t.high)
	e.number(t.count)
}

func (s *decimalSum) load(d *decoder, group int32) {
	*s.at(group) = decimalTotal{low: uint64(d.number()), middle: uint64(d.number()), high: d.number(), count: d.number()}
}

func (s *deviation) save(e *encoder, group int32) {
	m := s.at(group)
	e.float(m.count)
	e.float(m.mean)
	e.float(m.squares)
}

func (s *deviation) load(d *decoder, group int32) {
	*s.at(group) = moments{count: d.float(), mean: d.float(), squares: d.float()}
}

func (x *extreme) save(e *encoder, group int32) {
	known := *x.known.at(group)
	e.flag(known)
	if known {
		x.lane.save(e, group)
	}
}

func (x *extreme) load(d *decoder, group int32) {
	if d.flag() {
		*x.known.at(group) = true
		x.lane.load(d, group)
	}
}

func (p *picker) save(e *encoder, group int32) {
	chosen := *p.rows.at(group)
	e.number(chosen / 2)
	if chosen != 0 {
		e.flag(chosen%2 != 0)
		p.ranks.save(e, group)
		p.values.save(e, group)
	}
}

func (p *picker) load(d *decoder, group int32) {
	if row := d.number(); row != 0 {
		*p.rows.at(group) = 2*row + bit(d.flag())
		p.ranks.load(d, group)
		p.values.load(d, group)
	}
}

func (l *lane) save(e *encoder, group int32) {
	switch {
	case l == nil:
	case l.narrow:
		e.word(*l.words.at(group))
	default:
		e.bytes(l.cells.get(group))
	}
}

func (l *lane) load(d *decoder, group int32) {
	switch {
	case l == nil:
	case l.narrow:
		*l.words.at(group) = d.word()
	default:
		l.cells.set(group, d.bytes())
	}
}

// The values go from the newest to the oldest. Their order decides how a sum of floats is rounded.
func (c *distinctTotal) save(e *encoder, group int32) {
	for value := *c.newest.at(group) - 1; value != none; value = *c.older.at(value) - 1 {
		e.entry()
		e.bytes(c.values.key(value))
	}
	e.endList()
}

func (c *distinctTotal) load(d *decoder, group int32) {
	link := c.newest.at(group)
	for d.entry() {
		value, _ := c.values.intern(d.bytes(), int64(group))
		c.older.set(value, 0)
		*link, link = value+1, c.older.at(value)
		*c.at(group)++
	}
}

// A count needs no order, so its values follow all the groups in a list of their own. Reading
// them as they lie is several times faster than following each group's chain.
func (c *distinctCounter) save(_ *encoder, group int32) { c.listed = append(c.listed, group) }

func (c *distinctCounter) load(_ *decoder, group int32) { c.listed = append(c.listed, group) }

// saveCounted writes those lists. A value names its group by its place in the snapshot.
func (t totals) saveCounted(e *encoder, groups int32) {
	for c := range t.distinctCounters {
		places := make([]int32, groups)
		for place, group := range c.listed {
			places[group] = int32(place)
		}
		c.listed = nil
		for value := range c.values.ids.next {
			if key := c.values.key(value); len(key) > 0 { // a number that is free has no key
				e.entry()
				e.number(int64(places[c.values.tag(value)]))
				e.bytes(key)
			}
		}
		e.endList()
	}
}

func (t totals) loadCounted(d *decoder) {
	for c := range t.distinctCounters {
		for d.entry() {
			group := c.listed[d.number()]
			value, _ := c.values.intern(d.bytes(), int64(group))
			c.chain(group, value)
		}
		c.listed = nil
	}
}

func (t totals) distinctCounters(yield func(*distinctCounter) bool) {
	for _, total := range t {
		if c, ok := total.(*distinctCounter); ok && !yield(c) {
			return
		}
	}
}
