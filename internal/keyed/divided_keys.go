package keyed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"

	"github.com/jobrun/jobrun/internal/spill"
)

// DividedKeys is a [Seen] without times that can use shards and the disk, as a [DividedGroups] does.
// Once it has spilled, it holds the rows back until the input has ended. Only Stage is safe for concurrent use.
type DividedKeys struct {
	Resources
	store atomic.Pointer[keyStore]
}

// KeysAndRows are the values of one batch. Kept has the columns that a row needs if it is held back.
type KeysAndRows struct {
	Count      int
	Keys, Kept []arrow.Array
}

// keyStore is where the keys are at present.
type keyStore interface {
	// stage is safe for concurrent use. What it returns judges the rows, in the batch's turn.
	stage(rows KeysAndRows) (judge func() (Verdicts, error))
	size() int64
}

// NewDividedKeys returns one that has seen no key.
func NewDividedKeys(resources Resources) *DividedKeys {
	u := &DividedKeys{Resources: resources}
	u.moveTo(&oneSeen{Seen: NewSeen(0, nil)})
	return u
}

func (u *DividedKeys) moveTo(store keyStore) { u.store.Store(&store) }

// Stage returns what judges the batch in its turn. Rows that are held back get no verdict.
func (u *DividedKeys) Stage(rows KeysAndRows) func() (Verdicts, error) {
	staged := *u.store.Load()
	judge := staged.stage(rows)
	return func() (Verdicts, error) {
		store := *u.store.Load()
		if store != staged {
			judge = store.stage(rows)
		}
		verdicts, err := judge()
		if err != nil {
			return verdicts, err
		}
		return verdicts, u.review(store, rows)
	}
}

// review moves the keys if they have outgrown their store.
func (u *DividedKeys) review(store keyStore, last KeysAndRows) error {
	fits := u.Memory.Hold(store.size())
	var keys func(use func(key []byte))
	switch store := store.(type) {
	case *oneSeen:
		keys = store.each
		if fits && u.shardBits() > 0 && store.keys.len() >= shardAt && store.hashed {
			u.moveTo(newKeyShards(u.shardBits(), store))
		}
	case *keyShards:
		keys = store.each
	}
	if fits {
		return nil
	}
	files := &keyFiles{Resources: u.Resources, keys: spill.NewPartitions(u.Dir), fields: fieldsOf(last.Kept)}
	files.rows.File = &spill.File{Dir: u.Dir}
	u.moveTo(files)
	keys(func(key []byte) { files.keys.Add(key) })
	u.Memory.Hold(0)
	return files.keys.Err()
}

// HeldRows are rows that were held back, with their verdicts.
type HeldRows struct {
	Count   int
	Columns []arrow.Array
	Verdicts
}

// Next returns a batch of the rows that were held back once the input has ended, and none after the last.
func (u *DividedKeys) Next() (HeldRows, error) {
	if files, ok := (*u.store.Load()).(*keyFiles); ok {
		return files.next()
	}
	return HeldRows{}, nil
}

// Close frees the memory and the disk.
func (u *DividedKeys) Close() error {
	u.Memory.Hold(0)
	if files, ok := (*u.store.Load()).(*keyFiles); ok {
		return errors.Join(files.keys.Close(), files.rows.File.Close())
	}
	return nil
}

// oneSeen is the first store.
type oneSeen struct {
	*Seen
	// hashed says that the last keys had no shortcut. Those that have one are cheaper to find than to divide.
	hashed bool
}

func (s *oneSeen) stage(rows KeysAndRows) func() (Verdicts, error) {
	keys := s.Stage(rows.Keys, rows.Count)
	return func() (Verdicts, error) {
		verdicts := s.Add(Arrival{}, keys, nil)
		s.hashed = keys.codes == nil && s.keys.direct == nil
		return verdicts, nil
	}
}

func (s *oneSeen) size() int64 { return s.Size() }

func (s *oneSeen) each(use func(key []byte)) {
	for id := range s.keys.ids.next {
		use(s.keys.key(id))
	}
}

// keyShards lets the executors number the keys of their batches, in any order. A batch's turn then only has to
// look at a flag for each row, which says whether a row with that number has passed.
type keyShards struct {
	shardBits uint
	shards    []keyShard
}

type keyShard struct {
	bytes atomic.Int64
	// passed is used only in a batch's turn.
	passed paged[bool]

	mu   sync.Mutex // guards keys
	keys table
}

func newKeyShards(shardBits uint, from *oneSeen) *keyShards {
	s := &keyShards{shardBits, make([]keyShard, 1<<shardBits)}
	from.each(func(key []byte) {
		shard := &s.shards[shardOf(key, shardBits)]
		id, _ := shard.keys.intern(key, 0)
		shard.passed.set(id, true)
	})
	return s
}

func (s *keyShards) stage(rows KeysAndRows) func() (Verdicts, error) {
	keys := KeysOf(EncodeKeys(rows.Keys, rows.Count, nil))
	defer keys.release()
	divided, ids := keys.divide(s.shardBits), make([][]int32, len(s.shards))
	start := rand.IntN(len(s.shards)) // so that the executors do not queue up behind each other
	for i := range s.shards {
		shard := (start + i) % len(s.shards)
		ids[shard] = s.shards[shard].number(keys.take(divided[shard]))
	}
	return func() (Verdicts, error) { //nolint:unparam // other stores can fail
		repeats := make([]bool, rows.Count)
		for shard, taken := range divided {
			passed := &s.shards[shard].passed
			for i, id := range ids[shard] {
				passed.grow(id + 1)
				repeats[taken[i]], *passed.at(id) = *passed.at(id), true
			}
		}
		return verdictsOf(repeats), nil
	}
}

func (k *keyShard) number(keys *Keys) []int32 {
	ids := make([]int32, keys.count)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keys.resolve(keys.rows, nil, ids, func(int, int32) {})
	k.bytes.Store(k.keys.size())
	return ids
}

func verdictsOf(repeats []bool) Verdicts {
	first, repeated := make([]int32, len(repeats)), make([]int32, len(repeats))
	count := 0
	for row, isRepeat := range repeats {
		first[row-count], repeated[count] = int32(row), int32(row)
		count += int(bit(isRepeat))
	}
	return Verdicts{First: first[:len(repeats)-count], Repeated: repeated[:count]}
}

func (s *keyShards) size() (size int64) {
	for i := range s.shards {
		size += s.shards[i].bytes.Load() + s.shards[i].passed.size()
	}
	return size
}

// each leaves out the keys that only batches in flight have.
func (s *keyShards) each(use func(key []byte)) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.mu.Lock()
		shard.passed.grow(shard.keys.ids.next)
		for id := range shard.keys.ids.next {
			if *shard.passed.at(id) {
				use(shard.keys.key(id))
			}
		}
		shard.mu.Unlock()
	}
}

// keyFiles keeps on disk the rows that are held back, and in partitions each one's key and number.
// The keys that were in memory come first, without a number.
type keyFiles struct {
	Resources
	keys   *spill.Partitions
	rows   spill.Series
	fields []arrow.Field
	count  int

	// Once the partitions are worked off, firsts has a bit for each row, of which so many have been given.
	firsts []byte
	given  int
	read   func() ([]byte, error)
}

func (*keyFiles) size() int64 { return 0 }

func (f *keyFiles) stage(rows KeysAndRows) func() (Verdicts, error) {
	keys, kept := EncodeKeys(rows.Keys, rows.Count, nil), EncodeRows(rows.Kept, rows.Count)
	parts := partsOf(f.keys, keys)
	return func() (Verdicts, error) {
		defer keys.Release()
		defer kept.Release()
		var number [binary.MaxVarintLen64]byte
		for row, part := range parts {
			f.keys.Parts[part].Add(keys.At(row), binary.AppendUvarint(number[:0], uint64(f.count+row)))
			f.rows.Add(nil, kept.At(row))
		}
		f.count += rows.Count
		return Verdicts{}, cmp.Or(f.keys.Err(), f.rows.Err())
	}
}

// judge finds the first rows of a partition. If that is then split, they are found again.
func (f *keyFiles) judge(part *spill.Series, level int) error {
	_, err := f.firstsOf(part, level, func(number []byte) {
		if row, size := binary.Uvarint(number); size > 0 {
			bitutil.SetBit(f.firsts, int(row))
		}
	})
	return err
}

func (f *keyFiles) next() (HeldRows, error) {
	if f.read == nil {
		f.firsts = make([]byte, (f.count+7)/8)
		err := cmp.Or(f.rows.Seal(), workOff(f.keys, f.judge))
		f.Memory.Hold(0)
		if err != nil {
			return HeldRows{}, err
		}
		f.read = f.rows.Reader()
	}
	var rows [][]byte
	for size := 0; len(rows) < batchRows && size < batchBytes && f.given+len(rows) < f.count; {
		block, err := f.read()
		if err != nil {
			return HeldRows{}, err
		}
		size += len(block)
		for len(block) > 0 {
			var row []byte
			_, row, block = spill.SplitEntry(block)
			rows = append(rows, row)
		}
	}
	repeats := make([]bool, len(rows))
	for row := range repeats {
		repeats[row] = bitutil.BitIsNotSet(f.firsts, f.given+row)
	}
	f.given += len(rows)
	return HeldRows{len(rows), Decode(f.fields, rows), verdictsOf(repeats)}, nil
}
