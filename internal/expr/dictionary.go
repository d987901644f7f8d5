package expr

import (
	"slices"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// A part of an expression that depends on one text column alone is computed once for each entry
// of that column's dictionary, if it has one. The result is kept with the dictionary, for all its batches.

// elsewhere stands among a checker's reads for what is no text column, such as a number or the clock.
const elsewhere = -1

// perEntry returns a checked part of an expression, given what it reads.
func (c *checker) perEntry(n *node, reads []int) *node {
	_, nested := n.typ.(arrow.NestedType)
	if nested || n.value != nil || n.path != nil || len(c.variables) > 0 || len(reads) != 1 || reads[0] == elsewhere {
		return n
	}
	column, outer := reads[0], *n
	outer.eval = func(f *frame) *vector {
		if f.record != nil {
			if coded, ok := f.record.Column(column).(*schema.Coded); ok {
				if results := resultsFor(n, coded); results != nil {
					return results.spread(f, n.typ, coded)
				}
			}
		}
		return n.eval(f)
	}
	return &outer
}

// entryResults are what a part of an expression gives for the entries of a dictionary.
type entryResults struct {
	values *vector
	texts  *schema.Dictionary // in place of values, for a string
	errs   []error
	// sameNulls says that just the null entries give null, so that a column's own validity serves.
	sameNulls bool
}

type rowsMet struct{ of *node }

// resultsFor returns nil where the rows are better computed one by one.
func resultsFor(n *node, coded *schema.Coded) *entryResults {
	// A large dictionary waits until as many rows have come, since most of its entries may never be used.
	const entriesPerRow = 16
	d, rows := coded.Dictionary, coded.Len()
	met := schema.Derive(d, rowsMet{n}, func() *atomic.Int64 { return new(atomic.Int64) }).Add(int64(rows))
	if rows == 0 || met+int64(entriesPerRow*rows) < int64(d.Values.Len()) {
		return nil
	}
	return schema.Derive(d, n, func() *entryResults { return computeEntries(n, d.Values, rows) })
}

// computeEntries takes no more entries at once than a batch has rows, and gives up on results that are far larger than they.
func computeEntries(n *node, entries arrow.Array, atOnce int) *entryResults {
	const spareBytes = 4 << 20
	count := entries.Len()
	room := 4*len(schema.TextsOf(entries).Data) + spareBytes
	results := new(entryResults)
	var parts []*vector
	which, places := make([]int32, 0, count), make([]int32, 0, count)
	for rows := range slices.Chunk(sequence(count), atOnce) {
		f := &frame{rows: len(rows), record: onlyColumn{column: schema.Take(entries, rows)}}
		part := vectorOf(schema.Plain(f.column(n.typ, n.eval(f))))
		room -= len(part.texts.Data)
		if room < 0 {
			return nil
		}
		if f.errs != nil {
			results.errs = append(results.errs, make([]error, count-len(results.errs))...)
			copy(results.errs[rows[0]:], f.errs)
		}
		for place := range int32(len(rows)) {
			which, places = append(which, int32(len(parts))), append(places, place)
		}
		parts = append(parts, part)
	}
	results.values = gather(n.typ, parts, which, places)
	results.sameNulls = true
	for entry := range count {
		results.sameNulls = results.sameNulls && results.values.isNull(entry) == entries.IsNull(entry)
	}
	if n.is(arrow.STRING) {
		results.texts = &schema.Dictionary{Values: (&frame{rows: count}).column(n.typ, results.values)}
		results.values = nil
	}
	return results
}

// onlyColumn is a record for an expression that reads one column and nothing else.
type onlyColumn struct {
	arrow.Record
	column arrow.Array
}

func (r onlyColumn) Column(int) arrow.Array { return r.column }

func (r *entryResults) spread(f *frame, t arrow.DataType, column *schema.Coded) *vector {
	codes := column.Codes
	for row := 0; r.errs != nil && row < len(codes); row++ {
		if err := r.errs[codes[row]]; err != nil {
			f.fail(row, err)
		}
	}
	switch {
	case r.texts != nil && r.sameNulls:
		return vectorOf(schema.WrapCoded(r.texts, codes, column.NullBitmapBytes()))
	case r.texts != nil:
		return vectorOf(schema.NewCoded(r.texts, codes))
	case r.sameNulls:
		out := take(t, &vector{mask: everyRow, values: r.values.values}, codes)
		out.nulls = vectorOf(column).nulls
		return out
	}
	return take(t, r.values, codes)
}

// perDay writes times in a pattern that has no part below the day. It returns nil if they span too many days.
func (l timeline) perDay(f *frame, times *vector, pattern *schema.DatePattern) *vector {
	codes := read[int32](l.days(f, []*vector{times})).values
	first, last := int32(maxDays), int32(-maxDays)
	for row := range codes {
		if !times.isNull(row) {
			first, last = min(first, codes[row]), max(last, codes[row])
		}
	}
	if first > last || int(last-first) > f.rows/2 || first < -maxDays || last > maxDays {
		return nil
	}
	days := schema.NewBuilder(schema.String, int(last-first)+2)
	for day := first; day <= last; day++ {
		days.Data = pattern.AppendTime(days.Data, schema.TimestampNTZ, int64(day)*microsPerDay, nil)
		days.Offsets = append(days.Offsets, int32(len(days.Data)))
	}
	if times.nulls != nil {
		days.AppendNull()
	}
	for row := range codes {
		codes[row] -= first
		if times.isNull(row) {
			codes[row] = last - first + 1
		}
	}
	return vectorOf(schema.NewCoded(&schema.Dictionary{Values: days.Finish()}, codes))
}
