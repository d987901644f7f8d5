package keyed

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jobrun/jobrun/schema"
)

// groupShards keeps the groups in a table for each shard. An executor divides its batch into pieces, and the batch's turn
// only queues them. Each executor that stages a batch also works off the queues that no other is working on.
type groupShards struct {
	shards []groupShard
	// order has the shard of each group, in order of first appearance. The groups of the batches in flight are still missing.
	order    []uint8
	inFlight []*dividedBatch

	// These are for giving the groups: how many each shard has given, the batches that are being made, and those that are done.
	given  []int32
	making []*portion
	made   []Groups
}

// portion is a part of the groups, whose results a goroutine of its own makes. They meet in its table for that.
type portion struct {
	table *Aggregator
	made  chan []Groups
}

type groupShard struct {
	queue chan piece
	bytes atomic.Int64

	mu     sync.Mutex // guards groups, and is held from taking a piece until it is added, which keeps their order
	groups *Aggregator
}

// piece is one shard's part of a batch.
type piece struct {
	batch *dividedBatch
	rows  []int32
	keys  *Keys
	args  []Arguments
}

type dividedBatch struct {
	keys *Keys
	// starters has, for each row that starts a group, the shard plus one. Each shard writes only to its own rows.
	starters []uint8
	// waiting counts the pieces that have not been added, and then one more step: reducing starters to the shards.
	waiting atomic.Int32
}

func newGroupShards(p *DividedGroups, from *Aggregator) *groupShards {
	count := 1 << p.shardBits()
	s := &groupShards{shards: make([]groupShard, count), given: make([]int32, count)}
	for i := range s.shards {
		// All the batches in flight may take their turns before another is staged.
		s.shards[i].queue, s.shards[i].groups = make(chan piece, 4*p.Executors), p.newTable()
		s.shards[i].groups.plain().shift = p.shardBits()
	}
	for first, end := int32(0), from.plain().ids.next; first < end; first += batchRows {
		s.takeOver(from, first, min(first+batchRows, end), p.shardBits())
	}
	return s
}

func (s *groupShards) takeOver(from *Aggregator, first, end int32, shardBits uint) {
	encoded := make([][]byte, end-first)
	for i := range encoded {
		encoded[i] = from.plain().key(first + int32(i))
	}
	keys := NewKeys(Decode(from.keys, encoded), len(encoded))
	defer keys.release()
	s.order = append(s.order, make([]uint8, keys.count)...)
	for shard, rows := range keys.divide(shardBits) {
		if len(rows) == 0 {
			continue
		}
		to, ids := s.shards[shard].groups, make([]int32, len(rows))
		to.plain().add(keys.take(rows), ids, nil)
		for i, row := range rows {
			to.totals.copy(ids[i], from.totals, first+row)
			s.order[first+row] = uint8(shard)
		}
		s.shards[shard].bytes.Store(to.Size())
	}
}

func (s *groupShards) stage(rows groupRows) func() error {
	for i := range s.shards {
		if shard := &s.shards[i]; len(shard.queue) > 0 && shard.mu.TryLock() {
			shard.workAndUnlock(i)
		}
	}
	batch := &dividedBatch{keys: NewKeys(rows.keys, rows.count), starters: make([]uint8, rows.count)}
	batch.waiting.Store(1)
	pieces := make([]piece, len(s.shards))
	for shard, taken := range batch.keys.divide(s.shards[0].groups.plain().shift) {
		if len(taken) > 0 {
			pieces[shard] = piece{batch, taken, batch.keys.take(taken), takeArguments(rows.args, taken)}
			batch.waiting.Add(1)
		}
	}
	return func() error {
		s.enqueue(batch, pieces)
		return nil
	}
}

func takeArguments(args []Arguments, rows []int32) []Arguments {
	taken := slices.Clone(args)
	for i, call := range args {
		taken[i].Columns = takeRows(call.Columns, rows)
		if call.Filter != nil {
			taken[i].Filter = schema.Take(call.Filter, rows)
		}
	}
	return taken
}

func (s *groupShards) enqueue(batch *dividedBatch, pieces []piece) {
	for i, piece := range pieces {
		shard := &s.shards[i]
		if len(shard.queue) == cap(shard.queue) {
			shard.mu.Lock()
			shard.workAndUnlock(i)
		}
		if piece.batch != nil {
			shard.queue <- piece
		}
	}
	s.inFlight = append(s.inFlight, batch)
	s.extendOrder()
}

func (s *groupShards) extendOrder() {
	for len(s.inFlight) > 0 && s.inFlight[0].waiting.Load() == 0 {
		s.order = append(s.order, s.inFlight[0].starters...)
		s.inFlight[0], s.inFlight = nil, s.inFlight[1:]
	}
}

// workAndUnlock adds the pieces that are in the queue now.
func (g *groupShard) workAndUnlock(number int) {
	defer g.mu.Unlock()
	for range len(g.queue) {
		p := <-g.queue
		for _, first := range g.groups.addPart(p.keys, p.args) {
			p.batch.starters[p.rows[first]] = uint8(number + 1)
		}
		if p.batch.waiting.Add(-1) == 1 {
			p.batch.finish()
		}
	}
	g.bytes.Store(g.groups.Size())
}

func (b *dividedBatch) finish() {
	b.keys.release()
	count := 0
	for _, starter := range b.starters {
		b.starters[count] = starter - 1
		count += int(bit(starter != 0))
	}
	b.starters = b.starters[:count]
	b.waiting.Store(0)
}

// settle adds all that is queued. Until the next batch's turn, no executor then touches a table.
func (s *groupShards) settle() {
	for i := range s.shards {
		s.shards[i].mu.Lock()
		s.shards[i].workAndUnlock(i)
	}
	s.extendOrder()
}

func (s *groupShards) size() int64 {
	size := int64(cap(s.order))
	for i := range s.shards {
		size += s.shards[i].bytes.Load()
	}
	return size
}

func (s *groupShards) all(yield func(*Aggregator, int32) bool) {
	s.settle()
	s.walk(s.order, s.given)(yield)
}

// walk gives the groups that a part of the order stands for. Next has each shard's first, and is moved on.
func (s *groupShards) walk(order []uint8, next []int32) heldGroups {
	return func(yield func(*Aggregator, int32) bool) {
		for _, shard := range order {
			if !yield(s.shards[shard].groups, next[shard]) {
				return
			}
			next[shard]++
		}
	}
}

func (s *groupShards) next() (Groups, error) {
	s.settle()
	for len(s.making) < len(s.shards) && len(s.order) > 0 {
		first := s.shards[0].groups
		s.begin(&portion{NewAggregator(first.keys, first.calls, nil), make(chan []Groups, 1)})
	}
	if len(s.made) == 0 && len(s.making) > 0 {
		oldest := s.making[0]
		s.made, s.making = <-oldest.made, s.making[1:]
		if len(s.order) > 0 {
			s.begin(oldest)
		}
	}
	if len(s.made) == 0 {
		return Groups{}, nil
	}
	groups := s.made[0]
	s.made = s.made[1:]
	return groups, nil
}

// begin takes the next groups. The goroutine only reads the shards, and needs nobody to wait for it.
func (s *groupShards) begin(t *portion) {
	groupCount := 0
	for i := range s.shards {
		groupCount += s.shards[i].groups.plain().len()
	}
	count := min(len(s.order), roomFor(s.size(), groupCount))
	groups := s.walk(s.order[:count], slices.Clone(s.given))
	for _, shard := range s.order[:count] {
		s.given[shard]++
	}
	s.order, s.making = s.order[count:], append(s.making, t)
	go func() { t.made <- t.results(groups) }()
}

// results gives several batches if some of the groups are large.
func (t *portion) results(groups heldGroups) (made []Groups) {
	done := t.table.startBatch(batchRows)
	finish := func() {
		made = append(made, t.table.results(done))
		t.table.totals.clear(done.ids...)
		done = t.table.startBatch(batchRows)
	}
	for from, id := range groups {
		if done.full() {
			finish()
		}
		place := int32(len(done.ids))
		t.table.totals.copy(place, from.totals, id)
		done.add(place, from.plain().key(id))
	}
	finish()
	return made
}
