package file

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// piece is some rows for one file, valid until their commit returns.
type piece struct {
	// name is the filled path, with a hole for {{part}}.
	name string
	data []byte
	// packed says that data is as the file holds it. A small piece is not: it is compressed together with its neighbours.
	packed bool
	// record takes the place of data for a direct output.
	record arrow.Record
	// rows are those of the batch that have this name, if it comes from their values.
	rows []int32
	// refused is set by the commit if no file can have the name.
	refused error
}

// packSize is the least that is worth compressing and writing by itself.
const packSize = 32 << 10

// encoded is a batch as pieces, with the memory that they share.
type encoded struct {
	pieces              []piece
	whole, text, packed []byte
	failed              []schema.RowError
}

var encodedPool = sync.Pool{New: func() any { return new(encoded) }}

// Stage implements [components.Sink].
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	if batch.Len() == 0 {
		return components.Delivery{}, nil
	}
	if packed, ok := batch.Origin.(*distribute.Packed); ok {
		return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, _ *components.Output) error {
			pieces := unpack(packed.Bytes)
			err := o.write(ctx, pieces)
			for _, p := range pieces { // whose rows are not here to be rejected
				err = cmp.Or(err, p.refused)
			}
			return err
		}}, nil
	}
	batch = o.withoutUnfit(batch, out)
	s := o.stageRows(batch, out)
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, out *components.Output) error {
		if err := o.write(ctx, s.pieces); err != nil {
			return err
		}
		out.Reject(batch, s.refusedRows()...)
		clear(s.pieces)
		encodedPool.Put(s)
		return nil
	}}, nil
}

func (s *encoded) refusedRows() (failed []schema.RowError) {
	for _, p := range s.pieces {
		if p.refused != nil {
			for _, row := range p.rows {
				failed = append(failed, schema.RowError{Row: int(row), Err: p.refused})
			}
		}
	}
	return failed
}

// stageRows encodes a batch into pooled memory.
func (o *Output) stageRows(batch components.Batch, out *components.Output) *encoded {
	s := encodedPool.Get().(*encoded)
	s.pieces, s.text, s.packed, s.failed = s.pieces[:0], s.text[:0], s.packed[:0], nil
	switch {
	case o.direct():
		s.pieces = append(s.pieces, piece{name: o.fixedName, record: batch.Record})
	case o.fixed:
		s.failed = o.encode(s, o.fixedName, &rows{record: batch.Record}, 0, batch.Len())
	default:
		o.partition(s, batch.Record)
	}
	out.Reject(batch, s.failed...)
	return s
}

// partition encodes the rows of each path, in order of first appearance.
func (o *Output) partition(s *encoded, record arrow.Record) {
	names, failed := o.Path.Fill(record, o.variables, checkPathValue)
	type group struct {
		name string
		rows []int32
	}
	var groups []group
	index, last := map[string]int{}, -1
	for _, row := range schema.Without(int(record.NumRows()), failed) {
		if name := names.At(int(row)); last < 0 || groups[last].name != string(name) {
			var known bool
			last, known = index[string(name)]
			if !known {
				last, groups = len(groups), append(groups, group{name: string(name)})
				index[groups[last].name] = last
			}
		}
		groups[last].rows = append(groups[last].rows, row)
	}
	order := make([]int32, 0, record.NumRows())
	for _, g := range groups {
		order = append(order, g.rows...)
	}
	grouped := &rows{record: record}
	if len(groups) > 1 || len(failed) > 0 {
		grouped.record = schema.TakeRecord(record, order, nil)
		grouped.encodeLines(o.layout, s)
	}
	end := 0
	for _, g := range groups {
		end += len(g.rows)
		if err := checkPathLength(g.name); err != nil {
			for _, row := range g.rows {
				failed = append(failed, schema.RowError{Row: int(row), Err: err})
			}
			continue
		}
		first := len(s.pieces)
		for _, failure := range o.encode(s, g.name, grouped, end-len(g.rows), end) {
			failed = append(failed, schema.RowError{Row: int(order[failure.Row]), Err: failure.Err})
		}
		for i := first; i < len(s.pieces); i++ {
			s.pieces[i].rows = g.rows
		}
	}
	slices.SortFunc(failed, func(a, b schema.RowError) int { return a.Row - b.Row })
	s.failed = failed
}

// rows is a record whose stretches are encoded for different files.
type rows struct {
	record arrow.Record
	// text, if set, has all rows encoded, and row i spans ends[i] to ends[i+1] of it.
	text []byte
	ends []int
}

// encodeLines encodes all rows in one call, which saves a call for each of many small
// partitions. It gives up unless it can tell the rows apart as lines.
func (r *rows) encodeLines(l *layout, s *encoded) {
	if !l.appendable() || l.charset != nil || !l.traits.OneLine || l.traits.Escape != 0 {
		return
	}
	var failed []schema.RowError
	s.whole, failed = l.appendRows(s.whole[:0], r.record)
	if len(failed) > 0 {
		return
	}
	r.text, r.ends = s.whole, make([]int, 1, r.record.NumRows()+1)
	end, quotes := 0, 0
	for line := range bytes.Lines(r.text) {
		end += len(line)
		if l.traits.Quote != 0 {
			quotes += bytes.Count(line, []byte{l.traits.Quote})
		}
		if quotes%2 == 0 { // else the line break is inside a cell
			r.ends = append(r.ends, end)
		}
	}
}

// appendTo returns the rows that the format cannot hold, counted from the start of the record.
func (r *rows) appendTo(dst []byte, l *layout, from, to int) ([]byte, []schema.RowError) {
	switch {
	case l.newWriter != nil:
		return appendSpooled(dst, r.record, from, to), nil
	case r.text != nil:
		return append(dst, r.text[r.ends[from]:r.ends[to]]...), nil
	case to-from == int(r.record.NumRows()):
		return l.appendRows(dst, r.record)
	}
	stretch := r.record.NewSlice(int64(from), int64(to))
	defer stretch.Release()
	dst, failed := l.appendRows(dst, stretch)
	for i := range failed {
		failed[i].Row += from
	}
	return dst, failed
}

// encode adds some rows as one piece, or as several if one would be coarse beside the size of a rolled file.
func (o *Output) encode(s *encoded, name string, r *rows, from, to int) (failed []schema.RowError) {
	if most := o.layout.traits.MostRows; most > 0 && to-from > most {
		return append(o.encode(s, name, r, from, from+most), o.encode(s, name, r, from+most, to)...)
	}
	start := len(s.text)
	s.text, failed = r.appendTo(s.text, o.layout, from, to)
	size := len(s.text) - start
	if o.Roll != nil && o.Roll.Size > 0 && size > int(o.Roll.Size)/4 && to-from > 1 {
		s.text, failed = s.text[:start], nil
		for step := max(1, (to-from)*(int(o.Roll.Size)/8)/size); from < to; from += step {
			failed = append(failed, o.encode(s, name, r, from, min(from+step, to))...)
		}
		return failed
	}
	p := piece{name: name, data: s.text[start:], packed: size >= packSize}
	if p.packed && o.layout.dialect.Compression != "" {
		at := len(s.packed)
		s.packed = transcode.Compress(s.packed, p.data, o.layout.dialect.Compression)
		p.data, s.text = s.packed[at:], s.text[:start]
	}
	if size > 0 {
		s.pieces = append(s.pieces, p)
	}
	return failed
}

// checkPathValue keeps a value to its one segment of the path, or with tokens to the folder in which it starts.
func checkPathValue(value []byte, tokens bool) error {
	start := 0
	for i, c := range value {
		switch {
		case c < ' ':
			return fmt.Errorf("%s has a control character, which cannot be part of a path", schema.Quote(value))
		case c != '/':
		case !tokens:
			return fmt.Errorf("%s has a slash, but fills one segment of a path; replace it, or write {{tokens(...)}} to make folders",
				schema.Quote(value))
		case !isName(value[start:i]):
			return errNotName(value)
		default:
			start = i + 1
		}
	}
	if !isName(value[start:]) {
		return errNotName(value)
	}
	return nil
}

func isName(segment []byte) bool {
	return len(segment) > 0 && string(segment) != "." && string(segment) != ".."
}

func errNotName(value []byte) error {
	return fmt.Errorf("%s cannot name a file or folder below the output's own", schema.Quote(value))
}

// checkPathLength keeps one row's long value from failing the whole run.
func checkPathLength(name string) error {
	const longestName, longestPath, longestPart = 255, 1000, 48
	if len(name) > longestPath {
		return fmt.Errorf("the path %s is longer than the limit of %d bytes", schema.Quote([]byte(name)), longestPath)
	}
	if len(name)+longestPart <= longestName {
		return nil
	}
	for segment := range bytes.SplitSeq([]byte(name), []byte("/")) {
		if len(segment)+longestPart*bytes.Count(segment, []byte(hole)) > longestName {
			return fmt.Errorf("the name %s is longer than the limit of %d bytes", schema.Quote(segment), longestName)
		}
	}
	return nil
}
