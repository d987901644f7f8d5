package transform

import (
	"errors"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// matches is a part of what a batch has found in a table.
type matches struct {
	// The rows in this range have no further matches in a later part. The row to may have its first ones here.
	from, to int
	// Row rows[i] of the batch matches row found[i] of the table. Both orders are kept.
	rows, found []int32
	// failed has the rows that become rejects, each once, and in order.
	failed []failedPair
	// begun says that the row from had a match or failed in an earlier part.
	begun bool
}

// failedPair is a row whose condition failed for a row of the table.
type failedPair struct {
	schema.RowError
	found int32
}

var errSeveralMatches = errors.New("several rows of the table match; narrow `on`, or set `match` to first, last or all")

const (
	// listedBytes is what a pair takes on its way, beside its columns.
	listedBytes = 16
	// narrowBytes is the size up to which rows are taken to be as wide as the widest, rather than measured.
	narrowBytes = 1024
)

// probe is one batch on its way through a table.
type probe struct {
	table *lookupTable
	// tested has the batch's columns that the condition reads, and copied those that each further match repeats.
	tested, copied []arrow.Array
	// candidates has the next one of each row, and chain leads on from it, unless each row has at most one left.
	candidates, chain []int32
	// untested says that the candidates have yet to meet the condition.
	untested bool
	// failed is what choose has found.
	failed []failedPair
	// row is the first that is not done. The other two are the last rows that have had a match, and that have failed.
	row, lastMatched, lastFailed int
}

func (t *lookupTable) probe(keys keyed.JoinKeys, tested []arrow.Array) *probe {
	l := t.of
	p := &probe{table: t, tested: tested, untested: l.on != nil, lastMatched: -1, lastFailed: -1}
	p.candidates = t.find(keys)
	if t.single != nil {
		return p
	}
	p.chain = t.all.Next
	switch {
	case l.kind().filtersTable() && l.on == nil:
		p.markKeys()
	case l.match == keyed.MatchAll || p.chain == nil:
	case l.on == nil:
		p.chain = nil
	default:
		p.choose(l.match == keyed.MatchUnique)
	}
	return p
}

// markKeys marks the table's rows by their keys alone, without a pair for each.
func (p *probe) markKeys() {
	matched := p.table.matched
	for row, found := range p.candidates {
		// Whoever has marked a row goes on to those that follow it.
		for found != keyed.NoMatch && !matched[found].Load() {
			matched[found].Store(true)
			found = p.following(found)
		}
		p.candidates[row] = keyed.NoMatch
	}
}

func (p *probe) following(found int32) int32 {
	if p.chain == nil {
		return keyed.NoMatch
	}
	return p.chain[found]
}

// choose leaves each row the first candidate that meets the condition. One for which it fails before that
// makes the row a reject, as does with unique any later one that meets it or fails.
//
// It tests a few candidates of each row at a time, and more in each round, so that a row with
// very many is done soon after its first match, and the condition still works on whole columns.
func (p *probe) choose(unique bool) {
	chosen := slices.Repeat([]int32{keyed.NoMatch}, len(p.candidates))
	isFailed := make([]bool, len(chosen))
	fail := func(row, found int32, err error) {
		p.failed = append(p.failed, failedPair{schema.RowError{Row: int(row), Err: err}, found})
		chosen[row], isFailed[row] = keyed.NoMatch, true
	}
	decided := func(row int32) bool { return isFailed[row] || !unique && chosen[row] != keyed.NoMatch }
	open, _ := withCandidates(p.candidates)
	var rows, found []int32
	for quota := 1; len(open) > 0; quota = min(2*quota, 1<<12) {
		for rest := open; len(rest) > 0; {
			rows, found, rest = p.collect(rest, quota, rows[:0], found[:0])
			passed, failed := p.test(rows, found)
			for len(passed)+len(failed) > 0 {
				var pair int
				var err error
				if len(passed) == 0 || len(failed) > 0 && failed[0].Row < int(passed[0]) {
					pair, err, failed = failed[0].Row, failed[0].Err, failed[1:]
				} else {
					pair, passed = int(passed[0]), passed[1:]
				}
				switch row := rows[pair]; {
				case decided(row):
				case err != nil:
					fail(row, found[pair], err)
				case chosen[row] != keyed.NoMatch:
					fail(row, found[pair], errSeveralMatches)
				default:
					chosen[row] = found[pair]
				}
			}
		}
		open = slices.DeleteFunc(open, func(row int32) bool { return decided(row) || p.candidates[row] == keyed.NoMatch })
	}
	slices.SortFunc(p.failed, func(a, b failedPair) int { return a.Row - b.Row })
	p.candidates, p.chain, p.untested = chosen, nil, false
}

// collect takes up to quota candidates of each open row, until it has enough for one test.
// It returns the rows that it has not reached.
func (p *probe) collect(open []int32, quota int, rows, found []int32) (_, _, rest []int32) {
	meter := p.meter(p.tested)
	for ; len(open) > 0 && meter.room > 0; open = open[1:] {
		row := open[0]
		for taken := 0; taken < quota && p.candidates[row] != keyed.NoMatch && meter.room > 0; taken++ {
			candidate := p.candidates[row]
			rows, found, p.candidates[row] = append(rows, row), append(found, candidate), p.chain[candidate]
			meter.count(int(row), candidate)
		}
	}
	return rows, found, open
}

func (p *probe) test(rows, found []int32) (passed []int32, failed []schema.RowError) {
	on := p.table.of.on
	return on.Select(on.pairs(takeColumns(p.tested, rows), gatherColumns(p.table.tested, found), len(rows)))
}

// withCandidates lists the rows that have one, and those candidates.
func withCandidates(candidates []int32) (rows, found []int32) {
	count := len(candidates)
	for _, candidate := range candidates {
		count += int(candidate >> 31)
	}
	// Written without a branch, which could not be predicted. That needs one spare place.
	rows, found = make([]int32, count+1), make([]int32, count+1)
	end := 0
	for row, candidate := range candidates {
		rows[end], found[end] = int32(row), candidate
		end += int(^candidate>>31) & 1
	}
	return rows[:count], found[:count]
}

// pairMeter tells when the pairs of one part have become large enough.
type pairMeter struct {
	table   *lookupTable
	columns []arrow.Array
	// widest bounds the bytes of a pair.
	room, widest int
}

func (p *probe) meter(columns []arrow.Array) pairMeter {
	m := pairMeter{table: p.table, columns: columns, room: components.MaxEmitBytes, widest: listedBytes + p.table.widest}
	for _, column := range columns {
		m.widest += widestRow(column)
	}
	return m
}

func (m *pairMeter) count(row int, found int32) {
	size := m.widest
	if size > narrowBytes {
		size = m.measure(row, found)
	}
	m.room -= size
}

func (m *pairMeter) measure(row int, found int32) int {
	return listedBytes + m.table.rowBytes(found) + rowBytes(m.columns, row)
}

func (p *probe) done() bool { return p.row == len(p.candidates) }

// next returns the next part. There is at least one.
func (p *probe) next() matches {
	m := matches{from: p.row, begun: max(p.lastMatched, p.lastFailed) == p.row}
	if p.chain == nil && p.row == 0 && p.table.widest*len(p.candidates) <= components.MaxEmitBytes {
		m.rows, m.found = withCandidates(p.candidates)
		p.row = len(p.candidates)
	} else {
		p.walk(&m)
	}
	m.to = p.row
	for len(p.failed) > 0 && p.failed[0].Row < m.to {
		m.failed, p.failed = append(m.failed, p.failed[0]), p.failed[1:]
	}
	if p.untested && len(m.rows) > 0 {
		p.sift(&m)
	}
	if len(m.rows) > 0 {
		p.lastMatched = int(m.rows[len(m.rows)-1])
	}
	p.table.mark(m.found)
	return m
}

// walk follows the chains until the part is full.
func (p *probe) walk(m *matches) {
	var repeated []arrow.Array
	if p.chain != nil {
		repeated = slices.Concat(p.copied, p.tested)
	}
	meter, left := p.meter(repeated), len(p.candidates)-p.row
	rows, found := make([]int32, 0, left), make([]int32, 0, left)
	row := p.row
	for ; row < len(p.candidates); row++ {
		candidate := p.candidates[row]
		for ; candidate != keyed.NoMatch && meter.room > 0; candidate = p.following(candidate) {
			rows, found = append(rows, int32(row)), append(found, candidate)
			meter.count(row, candidate)
		}
		if candidate != keyed.NoMatch {
			p.candidates[row] = candidate
			break
		}
	}
	m.rows, m.found, p.row = rows, found, row
}

// sift keeps the pairs that meet the condition.
func (p *probe) sift(m *matches) {
	passed, failed := p.test(m.rows, m.found)
	for _, failure := range failed {
		if row := int(m.rows[failure.Row]); row != p.lastFailed {
			m.failed = append(m.failed, failedPair{schema.RowError{Row: row, Err: failure.Err}, m.found[failure.Row]})
			p.lastFailed = row
		}
	}
	for i, pair := range passed {
		m.rows[i], m.found[i] = m.rows[pair], m.found[pair]
	}
	m.rows, m.found = m.rows[:len(passed)], m.found[:len(passed)]
}
