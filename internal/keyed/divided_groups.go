package keyed

import (
	"cmp"
	"errors"
	"math/bits"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/internal/spill"
)

// A step whose state is not stored, and has no times, can divide its keys by their hash. It starts with one table.
// When that is large, the keys move to shards, which the executors work on side by side. When they exceed
// the job's memory, they move to partitions on disk, which are worked off one by one once the input has ended.
// The rows of a key always meet in one place and in their order, so none of this changes a result.

// Resources are what such a step may use.
type Resources struct {
	Executors int
	Memory    *spill.Share
	Dir       func() (string, error)
}

const (
	// shardAt is the number of keys from which shards pay.
	shardAt = 1 << 14
	// leastRoom is what one partition may hold under any budget, since a table has some size even when it is empty.
	leastRoom = 4 << 20
	// deepestLevel is the last for which a key's hash has bits.
	deepestLevel = 9
)

// shardBits returns 0 if there are to be no shards. Of two executors, one can read while the other adds, and dividing
// would only cost them time. Beyond 16 shards, the pieces of a batch would be too small.
func (r Resources) shardBits() uint {
	if r.Executors <= 2 {
		return 0
	}
	return uint(min(bits.Len(uint(r.Executors-1)), 4))
}

// exceeded notes the size of a partition's table, and reports whether the partition should be split.
func (r Resources) exceeded(size int64) bool { return !r.Memory.Hold(size) && size > leastRoom }

var errSplit = errors.New("the partition must be split")

// workOff calls use with each partition, and closes them. If use returns errSplit, it gets that partition's parts instead.
func workOff(parts *spill.Partitions, use func(part *spill.Series, level int) error) (err error) {
	defer func() { err = cmp.Or(err, parts.Close()) }()
	err = parts.Seal()
	for i := 0; i < len(parts.Parts) && err == nil; i++ {
		if parts.Parts[i].Entries > 0 {
			err = use(&parts.Parts[i], parts.Level)
		}
		if !errors.Is(err, errSplit) {
			continue
		}
		finer, splitErr := parts.Split(i)
		if splitErr != nil {
			return errors.Join(splitErr, finer.Close())
		}
		err = workOff(finer, use)
	}
	return err
}

// firstsOf calls use with the row of each entry whose key is new in the partition, and returns how many keys that has.
func (r Resources) firstsOf(part *spill.Series, level int, use func(row []byte)) (keys int, err error) {
	var seen table
	next := part.Reader()
	for {
		block, err := next()
		if len(block) == 0 {
			return seen.len(), err
		}
		for len(block) > 0 {
			var key, row []byte
			key, row, block = spill.SplitEntry(block)
			if _, isNew := seen.intern(key, 0); isNew {
				use(row)
			}
		}
		if r.exceeded(seen.size()) && seen.len() > 1 && level < deepestLevel {
			return 0, errSplit
		}
	}
}

// shardOf takes bits from the middle of the hash, since Spark has divided the keys by the lowest.
func shardOf(key []byte, shardBits uint) uint8 {
	return uint8(xxh3.Hash(key) >> 24 & (1<<shardBits - 1))
}

// divide lists the rows of each shard. Whole numbers that differ only in their last shardBits are never in the same
// one. So a shard can drop those bits, and its keys lie as close together as those of the whole step.
func (k *Keys) divide(shardBits uint) [][]int32 {
	shards, mask := make([]uint8, k.count), uint64(1)<<shardBits-1
	if k.wholes == nil {
		keys := k.encoded()
		for row := range shards {
			shards[row] = shardOf(keys.At(row), shardBits)
		}
	}
	for row, whole := range k.wholes {
		shards[row] = uint8((uint64(whole) + uint64(whole>>(shardBits&63))*0x9e3779b97f4a7c15>>56) & mask)
	}
	for row, isNull := range k.nulls {
		if isNull {
			shards[row] = 0
		}
	}
	var ends [256]int32
	for _, shard := range shards {
		ends[shard]++
	}
	divided, rest := make([][]int32, mask+1), make([]int32, k.count)
	all, start := rest, int32(0)
	for shard := range divided {
		count := ends[shard]
		divided[shard], rest = rest[:count], rest[count:]
		ends[shard], start = start, start+count
	}
	for row, shard := range shards {
		all[ends[shard]] = int32(row)
		ends[shard]++
	}
	return divided
}

// take returns some of the keys that have been divided. They are valid until k is released.
func (k *Keys) take(rows []int32) *Keys {
	if k.wholes != nil {
		return NewKeys(takeRows(k.columns, rows), len(rows))
	}
	taken := &Rows{data: k.rows.data, starts: make([]int, len(rows)), ends: make([]int, len(rows))}
	for i, row := range rows {
		taken.starts[i], taken.ends[i] = k.rows.starts[row], k.rows.ends[row]
	}
	return &Keys{rows: taken, count: len(rows), borrowed: true}
}

// DividedGroups is an aggregator without a window that can use shards and the disk. Only Stage is safe for concurrent use.
type DividedGroups struct {
	Resources
	keys  []arrow.Field
	calls []Call
	store atomic.Pointer[groupStore]
	rows  int64
}

// groupRows are the values of one batch.
type groupRows struct {
	count int
	keys  []arrow.Array
	args  []Arguments
}

// groupStore is where the groups are at present.
type groupStore interface {
	// stage is safe for concurrent use. What it returns adds the rows, in the batch's turn.
	stage(rows groupRows) (add func() error)
	size() int64
	// next gives the groups in order of first appearance, and then none.
	next() (Groups, error)
}

// heldGroups gives groups that are in memory, in order of first appearance.
type heldGroups func(yield func(from *Aggregator, id int32) bool)

// NewDividedGroups needs calls that have passed [ResultType].
func NewDividedGroups(keys []arrow.Field, calls []Call, resources Resources) *DividedGroups {
	p := &DividedGroups{Resources: resources, keys: keys, calls: calls}
	p.moveTo(&oneTable{Aggregator: p.newTable()})
	return p
}

// newTable numbers its rows after those so far, so that it can take over groups.
func (p *DividedGroups) newTable() *Aggregator {
	a := NewAggregator(p.keys, p.calls, nil)
	a.rows = p.rows
	return a
}

func (p *DividedGroups) moveTo(store groupStore) { p.store.Store(&store) }

// Stage returns what adds the batch in its turn.
func (p *DividedGroups) Stage(count int, keys []arrow.Array, args []Arguments) func() error {
	if count == 0 {
		return func() error { return nil }
	}
	rows, staged := groupRows{count, keys, args}, *p.store.Load()
	add := staged.stage(rows)
	return func() error {
		store := *p.store.Load()
		if store != staged {
			add = store.stage(rows)
		}
		if err := add(); err != nil {
			return err
		}
		p.rows += int64(count)
		return p.review(store, rows)
	}
}

// review moves the groups if they have outgrown their store.
func (p *DividedGroups) review(store groupStore, last groupRows) error {
	fits := p.Memory.Hold(store.size())
	var groups heldGroups
	switch store := store.(type) {
	case *oneTable:
		groups = store.all
		if store.plain().len() == 1 && (store.size() <= leastRoom || len(store.totals.counted) == 0) {
			return p.checkGroup(store.size()) // the disk would not help
		}
		if fits && p.shardBits() > 0 && store.plain().len() >= shardAt && !store.coded {
			p.moveTo(newGroupShards(p, store.Aggregator))
		}
	case *groupShards:
		groups = store.all
	}
	if fits {
		return nil
	}
	files := newGroupFiles(p, last.args)
	p.moveTo(files)
	defer p.Memory.Hold(0)
	return files.takeOver(groups)
}

// checkGroup fails if one group is too large even when it has all the memory.
func (p *DividedGroups) checkGroup(size int64) error {
	if size > max(p.Memory.Limit(), leastRoom) {
		return errGroupTooLarge
	}
	return nil
}

// Next returns a batch of groups once the input has ended, and none after the last.
func (p *DividedGroups) Next() (Groups, error) { return (*p.store.Load()).next() }

// Close frees the memory and the disk.
func (p *DividedGroups) Close() error {
	p.Memory.Hold(0)
	if files, ok := (*p.store.Load()).(*groupFiles); ok {
		return files.close()
	}
	return nil
}

// oneTable is the first store.
type oneTable struct {
	*Aggregator
	// coded says that the last keys came with dictionaries, which makes them cheaper to find than to divide.
	coded bool
}

func (t *oneTable) stage(rows groupRows) func() error {
	batch := t.Stage(Arrival{}, rows.count, rows.keys, nil, rows.args)
	return func() error {
		t.coded = batch.keys.codes != nil
		t.Add(batch)
		return nil
	}
}

func (t *oneTable) size() int64 { return t.Size() }

func (t *oneTable) next() (Groups, error) { return t.Next(true, batchRows), nil }

func (t *oneTable) all(yield func(*Aggregator, int32) bool) {
	for id := range t.plain().ids.next {
		if !yield(t.Aggregator, id) {
			return
		}
	}
}

func (a *Aggregator) plain() *plainGroups { return a.groups.(*plainGroups) }

// addPart adds rows to a shard or partition, and returns those that start a group, until the next call.
func (a *Aggregator) addPart(keys *Keys, args []Arguments) (firsts []int32) {
	a.Add(a.stageCalls(&GroupBatch{keys: keys}, args))
	return a.plain().firsts
}
