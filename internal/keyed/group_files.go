package keyed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// groupFiles keeps the groups in partitions on disk. An entry has a key and a number, and then the arguments of
// the row with that number. The groups that were in memory come first, with their state and their place negated.
//
// Each partition's results go to a series. They are keyed by the place of the group, followed by the reason if it has failed.
type groupFiles struct {
	*DividedGroups
	parts *spill.Partitions
	// shape says which columns each call has, and fields has the types of them all.
	shape  []Arguments
	fields []arrow.Field

	part    partTotal
	results spill.File
	// The first of the series have been combined from many.
	series   []*spill.Series
	combined int
	merged   *spill.Merger // once the partitions are worked off
	columns  []arrow.Field // of the results
	batch    [][]byte      // scratch
}

func newGroupFiles(p *DividedGroups, shape []Arguments) *groupFiles {
	f := &groupFiles{DividedGroups: p, parts: spill.NewPartitions(p.Dir), shape: shape, results: spill.File{Dir: p.Dir}}
	f.fields = fieldsOf(flatten(shape))
	return f
}

func fieldsOf(columns []arrow.Array) []arrow.Field {
	fields := make([]arrow.Field, len(columns))
	for i, column := range columns {
		fields[i].Type = column.DataType()
	}
	return fields
}

func flatten(args []Arguments) (columns []arrow.Array) {
	for _, call := range args {
		columns = append(columns, call.Columns...)
		if call.Filter != nil {
			columns = append(columns, call.Filter)
		}
	}
	return columns
}

func (f *groupFiles) unflatten(columns []arrow.Array) []Arguments {
	args := make([]Arguments, len(f.shape))
	for i, call := range f.shape {
		args[i].Columns, columns = columns[:len(call.Columns)], columns[len(call.Columns):]
		if call.Filter != nil {
			args[i].Filter, columns = columns[0], columns[1:]
		}
	}
	return args
}

// errGroupTooLarge says that spilling cannot help.
var errGroupTooLarge = errors.New("the values that one group keeps need more than the job's `memory`; " +
	"raise it, or use smaller groups")

func (f *groupFiles) takeOver(groups heldGroups) error {
	var e encoder
	place := int64(0)
	for from, id := range groups {
		place++
		e.data = e.data[:0]
		e.number(-place)
		from.totals.export(&e, id)
		if len(e.data) > math.MaxInt32 {
			return errGroupTooLarge
		}
		f.parts.Add(from.plain().key(id), e.data)
	}
	return f.parts.Err()
}

func (f *groupFiles) stage(rows groupRows) func() error {
	keys, values := EncodeKeys(rows.keys, rows.count, nil), EncodeRows(flatten(rows.args), rows.count)
	parts := partsOf(f.parts, keys)
	return func() error {
		defer keys.Release()
		defer values.Release()
		var number [binary.MaxVarintLen64]byte
		for row, part := range parts {
			f.parts.Parts[part].Add(keys.At(row), binary.AppendVarint(number[:0], f.rows+int64(row)+1), values.At(row))
		}
		return f.parts.Err()
	}
}

func partsOf(partitions *spill.Partitions, keys *Rows) []uint8 {
	parts := make([]uint8, keys.Len())
	for row := range parts {
		parts[row] = uint8(partitions.Of(keys.At(row)))
	}
	return parts
}

func (*groupFiles) size() int64 { return 0 }

func (f *groupFiles) close() error { return errors.Join(f.parts.Close(), f.results.Close()) }

// total aggregates one partition in memory, and adds its results to those that are merged in the end.
func (f *groupFiles) total(part *spill.Series, level int) (err error) {
	t := &f.part
	t.files, t.groups, t.places, t.counted = f, f.newTable(), nil, nil
	defer func() { err = errors.Join(err, t.close()) }()
	next := part.Reader()
	for {
		block, err := next()
		if err != nil {
			return err
		}
		if len(block) == 0 {
			return t.finish()
		}
		t.add(block)
		if !f.exceeded(t.groups.Size()) {
			continue
		}
		if len(t.places) > 1 && level < deepestLevel {
			return errSplit
		}
		if err := cmp.Or(t.spillCounted(), f.checkGroup(t.groups.Size())); err != nil {
			return err
		}
	}
}

// addResults merges as many series as there are partitions into one, which bounds the buffers of the last merge.
func (f *groupFiles) addResults(series *spill.Series) error {
	f.series = append(f.series, series)
	if len(f.series)-f.combined <= spill.Fanout {
		return nil
	}
	series, err := spill.Combine(f.series[f.combined:], &f.results)
	f.series = append(f.series[:f.combined], series)
	f.combined++
	return err
}

// partTotal holds the groups of one partition, and their places among all groups.
type partTotal struct {
	files  *groupFiles
	groups *Aggregator
	places []int64
	// counted has the values of each count(DISTINCT ...) of the first group, once those have been too many.
	counted []*spill.Partitions
	// These are scratch for the rows of a block.
	entry   decoder
	keys    Rows
	values  [][]byte
	numbers []int64
}

func (t *partTotal) add(block []byte) {
	keys := &t.keys
	keys.data = append(append(keys.data[:0], block...), make([]byte, slack)...)
	keys.starts, keys.ends = keys.starts[:0], keys.ends[:0]
	size := len(block)
	t.values, t.numbers = t.values[:0], t.numbers[:0]
	for len(block) > 0 {
		var key []byte
		entry, start := &t.entry, size-len(block)+spill.EntryHeader
		key, entry.data, block = spill.SplitEntry(block)
		if number := entry.number(); number < 0 {
			id, _ := t.groups.plain().intern(key, 0)
			t.groups.totals.take(entry, id)
			t.places = append(t.places, -number)
		} else {
			keys.starts, keys.ends = append(keys.starts, start), append(keys.ends, start+len(key))
			t.values, t.numbers = append(t.values, entry.data), append(t.numbers, number)
		}
	}
	if len(t.values) == 0 {
		return
	}
	args := t.files.unflatten(Decode(t.files.fields, t.values))
	for _, row := range t.groups.addPart(&Keys{rows: keys, count: keys.Len(), borrowed: true}, args) {
		t.places = append(t.places, t.numbers[row])
	}
}

// spillCounted moves the values of the first group's count(DISTINCT ...) calls to partitions of their own.
func (t *partTotal) spillCounted() (err error) {
	for i, call := range t.groups.totals.counted {
		if i == len(t.counted) {
			t.counted = append(t.counted, spill.NewPartitions(t.files.Dir))
		}
		for value := range call.values.ids.each {
			if call.values.tag(value) == 0 {
				t.counted[i].Add(call.values.key(value))
			}
		}
		if len(t.places) == 1 {
			call.values, call.older = table{}, paged[int32]{}
		} else {
			call.forget(0)
		}
		*call.newest.at(0) = 0
		err = cmp.Or(err, t.counted[i].Err())
	}
	return err
}

func (t *partTotal) countSpilled() error {
	if err := t.spillCounted(); err != nil {
		return err
	}
	for i, values := range t.counted {
		count := t.groups.totals.counted[i].at(0)
		*count = 0
		err := workOff(values, func(part *spill.Series, level int) error {
			keys, err := t.files.firstsOf(part, level, func([]byte) {})
			*count += int64(keys)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *partTotal) close() (err error) {
	for _, values := range t.counted {
		err = errors.Join(err, values.Close())
	}
	t.groups = nil
	return err
}

func (t *partTotal) finish() error {
	if t.counted != nil {
		if err := t.countSpilled(); err != nil {
			return err
		}
	}
	series := &spill.Series{File: &t.files.results}
	var key []byte
	for groups := t.groups.Next(true, batchRows); groups.Rows > 0; groups = t.groups.Next(true, batchRows) {
		t.files.columns = fieldsOf(groups.Columns)
		reasons := make([]error, groups.Rows)
		for _, failure := range groups.Failed {
			reasons[failure.Row] = cmp.Or(reasons[failure.Row], failure.Err)
		}
		rows := EncodeRows(groups.Columns, groups.Rows)
		for row, reason := range reasons {
			key = binary.BigEndian.AppendUint64(key[:0], uint64(t.places[row])<<placeShift)
			if reason != nil {
				key = append(key, reason.Error()...)
			}
			series.Add(key, rows.At(row))
		}
		rows.Release()
		t.places = t.places[groups.Rows:]
	}
	return cmp.Or(series.Seal(), t.files.addResults(series))
}

// placeShift keeps a place within the first seven bytes of a key, which a merge compares at once.
const placeShift = 8

func (f *groupFiles) next() (groups Groups, err error) {
	if f.merged == nil {
		err := workOff(f.parts, f.total)
		f.Memory.Hold(0)
		if err != nil {
			return groups, err
		}
		f.merged = spill.Merge(f.series)
	}
	rows := f.batch[:0]
	for size := 0; f.merged.More() && len(rows) < batchRows && size < batchBytes; {
		key, row := f.merged.Next()
		if reason := key[8:]; len(reason) > 0 {
			groups.Failed = append(groups.Failed, schema.RowError{Row: len(rows), Err: errors.New(string(reason))})
		}
		rows, size = append(rows, row), size+len(row)
	}
	f.batch = rows
	groups.Rows, groups.Columns = len(rows), Decode(f.columns, rows)
	return groups, f.merged.Err
}
