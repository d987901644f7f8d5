package keyed

// This file stores one group's running result for each kind of accumulator. Loading needs a group that is clear.

func (t *totals) save(e *encoder, group int32) {
	for _, total := range t.calls {
		total.save(e, group)
	}
}

func (t *totals) load(d *decoder, group int32) {
	t.grow(group + 1)
	if d.totals != nil {
		d.totals.load(d, group)
		return
	}
	for _, total := range t.calls {
		total.load(d, group)
	}
}

func (e *encoder) field(kind rune, value int64) {
	if kind == 'n' {
		e.number(value)
	} else {
		e.word(value)
	}
}

func (f field[T]) save(e *encoder, group int32) {
	words := f.totals.record(group)[f.offset:]
	for i, kind := range f.stored {
		e.field(kind, words[i])
	}
}

func (f field[T]) load(d *decoder, group int32) {
	words := f.totals.record(group)[f.offset:]
	for i, kind := range f.stored {
		if kind == 'n' {
			words[i] = d.number()
		} else {
			words[i] = d.word()
		}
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
func (t *totals) saveCounted(e *encoder, groups int32) {
	for _, c := range t.counted {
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

func (t *totals) loadCounted(d *decoder) {
	counted := t.counted
	if d.totals != nil {
		counted = d.totals.counted
	}
	for _, c := range counted {
		for d.entry() {
			place, key := d.number(), d.bytes()
			if c != nil {
				value, _ := c.values.intern(key, int64(c.listed[place]))
				c.chain(c.listed[place], value)
			}
		}
	}
	for _, c := range t.counted {
		c.listed = nil
	}
}
