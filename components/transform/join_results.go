package transform

import (
	"fmt"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// joinResults collects the encoded output of one call.
type joinResults struct {
	pairs, unmatched joinedRows
	// nulls completes a row without a partner. It is nil for an inner join.
	nulls []byte
	// room is how many more bytes of pairs may come.
	room int
}

type joinedRows struct {
	encoded keyed.Buffer
	// numbers has each row's place on the left and on the right, where 0 is none.
	numbers [][2]int64
}

func (r *joinedRows) add(left, right keyed.JoinRow) {
	r.encoded.Add(left.Data, right.Data)
	r.numbers = append(r.numbers, [2]int64{left.Number, right.Number})
}

func (g *Pairing) results() *joinResults {
	results := &joinResults{room: components.MaxEmitBytes}
	if g.kind() == leftJoin {
		results.nulls = keyed.NullRow(len(g.added))
	}
	return results
}

func (r *joinResults) Pair(left, right keyed.JoinRow) {
	const listed = 24 // what a pair takes beside its columns
	r.room -= len(left.Data) + len(right.Data) + listed
	r.pairs.add(left, right)
}

func (r *joinResults) Unmatched(left keyed.JoinRow) {
	r.unmatched.add(left, keyed.JoinRow{})
	if r.nulls != nil {
		r.pairs.add(left, keyed.JoinRow{Data: r.nulls})
	}
}

func (r *joinResults) Full() bool { return r.room < 0 }

func (g *Pairing) emitResults(results *joinResults, out *components.Output) {
	emit := func(port string, columns *arrow.Schema, joined joinedRows) {
		for rows := range joined.encoded.Batches {
			batch := newBatch(columns, keyed.Decode(columns.Fields(), rows), len(rows))
			batch.Origin = &joinOrigin{g.name, port, batch.Record, joined.numbers[:len(rows)]}
			joined.numbers = joined.numbers[len(rows):]
			out.EmitTo(port, batch)
		}
	}
	emit(components.MainPort, g.output, results.pairs)
	emit(unmatchedPort, g.input, results.unmatched)
}

// joinOrigin names a pair by its two rows. Its place in the output would not do, since
// after a crash the sides may interleave differently, and give the same pairs in another order.
type joinOrigin struct {
	join, port string
	record     arrow.Record
	numbers    [][2]int64
}

func (o *joinOrigin) Place(unit int) string {
	return fmt.Sprintf("row %d into %s", o.numbers[unit][keyed.Left], o.join)
}

func (*joinOrigin) Data(int) []byte { return nil }

// AppendID adds a checksum, because a side with several inputs may number its rows differently too.
func (o *joinOrigin) AppendID(dst []byte, unit int) []byte {
	dst = append(dst, o.port...)
	for _, number := range o.numbers[unit] {
		dst = append(strconv.AppendInt(dst, number, 36), '.')
	}
	return schema.AppendChecksum(dst, o.record, unit)
}
