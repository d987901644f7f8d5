package transform

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// resultReader cuts the results of a [diskJoin] into parts of batches. A row may have results from
// several pieces of its partition, the best first, so it chooses among them again as a probe does.
type resultReader struct {
	match   keyed.Match
	cursors [spill.Fanout]resultCursor
	err     error

	// first is the place of the batch's first row, and parts has the partition of each.
	first uint64
	parts []byte
	// row is the first that is not done. The others are the last rows that have had a match, and that have failed.
	row, lastMatched, lastFailed int
}

// resultCursor is at the next result of a partition.
type resultCursor struct {
	place     uint64 // of that result, or afterAll
	block     []byte
	at        int
	nextBlock func() ([]byte, error)
}

const afterAll = math.MaxUint64

func newResultReader(match keyed.Match, joined *[spill.Fanout]partitionResults) *resultReader {
	r := &resultReader{match: match}
	for part, results := range joined {
		c := &r.cursors[part]
		c.place = afterAll
		if len(results.pairs) > 0 {
			c.nextBlock = results.pairs[0].Reader()
			r.look(c)
		}
	}
	return r
}

// look sets a cursor's place.
func (r *resultReader) look(c *resultCursor) {
	if c.at == len(c.block) {
		block, err := c.nextBlock()
		c.block, c.at, r.err = block, 0, cmp.Or(r.err, err)
	}
	c.place = afterAll
	if len(c.block) > 0 {
		c.place = binary.BigEndian.Uint64(c.block[c.at+spill.EntryHeader:])
	}
}

func (r *resultReader) take(c *resultCursor) (result []byte) {
	_, result, rest := spill.SplitEntry(c.block[c.at:])
	c.at = len(c.block) - len(rest)
	r.look(c)
	return result
}

func (r *resultReader) begin(batch uint32, parts []byte) {
	r.first, r.parts, r.row, r.lastMatched, r.lastFailed = uint64(batch)<<32, parts, 0, -1, -1
}

// next returns a part of the batch, whose found are indexes of payloads. Repeated returns the bytes of a row.
func (r *resultReader) next(repeated func(row int) int) (m matches, payloads [][]byte) {
	const held = listedBytes + 24 // with the payload's slice
	left := len(r.parts) - r.row
	m = matches{from: r.row, begun: max(r.lastMatched, r.lastFailed) == r.row}
	m.rows, m.found, payloads = make([]int32, 0, left), make([]int32, 0, left), make([][]byte, 0, left)
	for size := 0; r.row < len(r.parts); {
		c := &r.cursors[r.parts[r.row]]
		if c.place != r.first+uint64(r.row) {
			r.row++
			continue
		}
		further := max(r.lastMatched, r.lastFailed) == r.row
		if size >= components.MaxEmitBytes && (!further || r.match == keyed.MatchAll) {
			break
		}
		switch result := r.take(c); {
		case further && r.match != keyed.MatchAll:
			if r.match == keyed.MatchUnique && r.row != r.lastFailed {
				m.rows, m.found = m.rows[:len(m.rows)-1], m.found[:len(m.found)-1]
				r.fail(&m, result)
			}
		case result[0] == resultFailure:
			r.fail(&m, result)
		default:
			m.rows, m.found = append(m.rows, int32(r.row)), append(m.found, int32(len(payloads)))
			payloads, size, r.lastMatched = append(payloads, result[1:]), size+held+len(result), r.row
			if further {
				size += repeated(r.row)
			}
		}
	}
	m.to = r.row
	return m, payloads
}

func (r *resultReader) fail(m *matches, result []byte) {
	if r.row == r.lastFailed {
		return
	}
	err := errSeveralMatches
	if result[0] == resultFailure {
		err = errors.New(string(result[1:]))
	}
	m.failed, r.lastFailed = append(m.failed, failedPair{RowError: schema.RowError{Row: r.row, Err: err}}), r.row
}
