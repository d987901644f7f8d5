package keyed

import (
	"time"

	"github.com/apache/arrow/go/v15/arrow"
)

// Leaderboard keeps the top rows of each partition of a stream, and gives a partition's again whenever they have changed.
// Its analysis must have a Top by row_number. Only Stage is safe for concurrent use.
type Leaderboard struct {
	// Analyzer has the rows of the present round, and no leaders of its own.
	*Analyzer
	leaders  *leaders
	idleness idleness
	// every is the time between two rounds. InForce is the one under which the journal was written.
	every, inForce time.Duration
	lastRound      int64
}

// NewLeaderboard takes over an analyzer without rows.
func NewLeaderboard(a *Analyzer, updating Updating) *Leaderboard {
	b := &Leaderboard{Analyzer: a, leaders: a.top, every: updating.Every, inForce: updating.Every}
	b.idleness, a.top = newIdleness(updating.ForgetAfter, updating.Sources), nil
	return b
}

// Stage is like that of [Analyzer].
func (b *Leaderboard) Stage(rows int, keys, columns []arrow.Array) (add func() error) {
	partitions, sortKeys := EncodeKeys(keys[:len(b.Partition)], rows, nil), EncodeKeys(keys, rows, b.orders)
	return func() error {
		defer partitions.Release()
		l := b.leaders
		l.ids = resize(l.ids, rows)
		clear(l.ids)
		l.partitions.resolve(partitions, nil, l.ids, func(int, int32) {})
		l.add(sortKeys, rowEncoder(columns, rows))
		b.idleness.touch(l.ids...)
		return nil
	}
}

// RoundIsDue lets time pass. If it is time for a round, Next then gives its rows.
func (b *Leaderboard) RoundIsDue(tick Tick) (bool, error) {
	b.idleness.tick(tick)
	if !roundIsDue(tick, b.inForce, &b.lastRound) {
		return false, nil
	}
	err := b.StartRound()
	b.idleness.expire(b.leaders.forget)
	return true, err
}

// StartRound lets Next give the partitions that have changed since they were last given.
func (b *Leaderboard) StartRound() error {
	l := b.leaders
	var items []int32
	for _, id := range l.changed {
		list := l.lists.at(id)
		list.changed = false
		l.cut(list)
		items = l.appendFirst(items, list.fifo, list.len)
	}
	l.changed = l.changed[:0]
	return l.sortInto(b.sorter, items)
}

// Size returns the bytes of state.
func (b *Leaderboard) Size() int64 { return b.leaders.size() + b.idleness.size() }

func (l *leaders) forget(id int32) {
	list := l.lists.at(id)
	for list.len > 0 {
		l.drop(l.pop(&list.fifo))
	}
	*list = leaderList{}
	l.partitions.remove(id)
}

func (b *Leaderboard) save(e *encoder) {
	l := b.leaders
	b.inForce = b.every
	e.number(int64(b.inForce))
	e.word(b.lastRound)
	b.idleness.save(e)
	for id := range l.partitions.ids.each {
		list := *l.lists.at(id)
		e.entry()
		e.bytes(l.partitions.key(id))
		e.flag(list.changed)
		e.number(int64(list.kept))
		b.idleness.savePartition(e, id)
		for list.len > 0 {
			item := l.pop(&list.fifo)
			e.entry()
			e.bytes(l.keys.get(item))
			e.bytes(l.rows.get(item))
		}
		e.endList()
	}
	e.endList()
}

func (b *Leaderboard) load(d *decoder) {
	l := b.leaders
	b.inForce, b.lastRound = time.Duration(d.number()), d.word()
	b.idleness.load(d)
	for d.entry() {
		id, _ := l.partitions.intern(d.bytes(), 0)
		l.lists.set(id, leaderList{changed: d.flag(), kept: int32(d.number())})
		b.idleness.loadPartition(d, id)
		list := l.lists.at(id)
		if list.changed {
			l.changed = append(l.changed, id)
		}
		for d.entry() {
			l.keep(list, d.bytes(), d.bytes())
			if list.len == list.kept && int64(list.len) == l.n {
				list.cutoff = list.last + 1
			}
		}
	}
}
