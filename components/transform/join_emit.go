package transform

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// emit makes rows of one part of a batch's matches. Gather returns the payload of rows of the table.
func (l *Lookup) emit(batch components.Batch, m matches, gather func([]int32) []arrow.Array, out *components.Output) {
	failed := make([]schema.RowError, len(m.failed))
	for i, failure := range m.failed {
		failed[i] = failure.RowError
	}
	out.Reject(batch, failed...)
	kind := l.kind()
	if kind.filtersTable() {
		return
	}
	var alone []int32
	if !l.dropsUnmatched || kind.needsUnmatched() {
		alone = m.alone()
	}
	switch kind {
	case antiJoin:
		emitRows(out, components.MainPort, batch, alone, l.used)
		return
	case notInJoin:
		emitRows(out, components.MainPort, batch, l.surelyAbsent(batch, alone), l.used)
		return
	}
	if !l.dropsUnmatched {
		emitRows(out, unmatchedPort, batch, alone, l.unmatched)
	}
	rows, found := m.rows, m.found
	if kind.keepsUnmatched() && len(alone) > 0 {
		rows, found = m.with(alone)
	}
	if len(rows) == 0 {
		return
	}
	if !isEachRow(rows, batch.Len()) {
		batch = batch.Take(rows, l.used)
	}
	out.Emit(batch.With(l.outputOf(batch.Record.Columns(), gather(found), len(rows))))
}

// outputOf puts the payload behind the given columns, and nulls in place of the added columns that nothing reads.
func (l *Lookup) outputOf(columns, payload []arrow.Array, rows int) arrow.Record {
	columns = slices.Clip(columns)
	for _, field := range l.added {
		if l.used.Has(field.Name) {
			columns, payload = append(columns, payload[0]), payload[1:]
		} else {
			columns = append(columns, schema.Nulls(field.Type, rows))
		}
	}
	return array.NewRecord(l.output, columns, int64(rows))
}

// ownBatch makes a batch of rows of the table alone, which follows so many others.
func (l *Lookup) ownBatch(payload []arrow.Array, rows int, before int64) components.Batch {
	var columns []arrow.Array
	if !l.kind().filtersTable() {
		columns = nullColumns(l.input.Fields(), rows)
	}
	for i, column := range l.merged.columns {
		columns[column] = payload[len(l.values)+i]
	}
	record := l.outputOf(columns, payload, rows)
	var origin components.Origin = &heldOrigin{join: l.name, before: before, record: record, part: ownRows}
	if l.labelsTable() {
		origin = l.labels.Origin(origin, payload[len(payload)-1], true)
	}
	return components.Batch{Record: record, Origin: origin}
}

func isEachRow(rows []int32, count int) bool {
	if len(rows) != count {
		return false
	}
	var differ int32
	for i, row := range rows {
		differ |= row ^ int32(i)
	}
	return differ == 0
}

// surelyAbsent applies the rule of NOT IN: a null on either side might be equal to anything.
func (l *Lookup) surelyAbsent(batch components.Batch, rows []int32) []int32 {
	table := l.table.Load()
	switch {
	case !table.hasRows:
		return rows
	case table.hasNullKey:
		return nil
	}
	key, _ := l.mine[0].Eval(batch.Record) // the rows for which it fails are gone
	return slices.DeleteFunc(rows, func(row int32) bool { return key.IsNull(int(row)) })
}

// alone returns the rows that end in this part without a match, and are no rejects.
func (m matches) alone() []int32 {
	if m.from == 0 && isEachRow(m.rows, m.to) {
		return nil
	}
	served := make([]uint8, m.to-m.from+1)
	for _, row := range m.rows {
		served[int(row)-m.from] = 1
	}
	for _, failure := range m.failed {
		served[failure.Row-m.from] = 1
	}
	if m.begun {
		served[0] = 1
	}
	alone, count := make([]int32, len(served)), 0
	for i, isServed := range served[:m.to-m.from] {
		alone[count] = int32(m.from + i)
		count += int(1 - isServed)
	}
	return alone[:count]
}

// with returns the pairs together with some rows that have none, in order.
func (m matches) with(alone []int32) (rows, found []int32) {
	count := len(m.rows) + len(alone)
	rows, found = make([]int32, count), make([]int32, count)
	pair := 0
	for i := range count {
		if len(alone) > 0 && (pair == len(m.rows) || alone[0] < m.rows[pair]) {
			rows[i], found[i], alone = alone[0], keyed.NoMatch, alone[1:]
		} else {
			rows[i], found[i] = m.rows[pair], m.found[pair]
			pair++
		}
	}
	return rows, found
}
