package sqldb

import (
	"bytes"
	"context"
	"fmt"
	"maps"
)

// The standings of a row, which the server sends after its values.
const (
	// settled: no row can still appear below it, so the watermark moves up to it. Most rows are, so it is sent as a null.
	settled = 's'
	// atStart and atBound are settled, and have the value of the old watermark or the highest that the new can take.
	// The server says so because equal values can be spelled differently, as 1.0 and 1.00 are.
	atStart = 'w'
	atBound = 'b'
	// ahead: it is read now, and remembered by its hash.
	ahead = 'a'
	// later: it was committed after this run began, and is left to the next.
	later = 'l'
)

// bytesPerRowAhead is the memory that a remembered hash takes: in the position, in the scan's copies, and as stored text.
const bytesPerRowAhead = 128

// scan is one pass of an incremental input over its query. It leaves out the rows that
// earlier passes read, and works out the step that each batch makes.
type scan struct {
	bounds
	source *Source
	start  string // the old watermark
	// ties and ahead count the known rows that have not come up yet.
	ties, ahead map[uint64]int
	// remembered is the number of rows that are ahead after this pass, and capacity is how many the job's memory holds.
	remembered, capacity int
	// first is the step with which the first batch begins.
	first step
	// untracked is the first of the rows at the end of the batch that are settled, and not yet in its step.
	// Most never need a hash, since only the last value counts.
	untracked int
}

// beginScan opens the transaction, and returns the query for what follows a position.
func (c *cursor) beginScan(ctx context.Context, session Session, from *position) (*scan, Query, error) {
	s := &scan{start: from.Value, ties: map[uint64]int{}, ahead: maps.Clone(from.Ahead)}
	s.capacity = int(c.in.memory / bytesPerRowAhead)
	var err error
	s.source, s.bounds, err = c.findBounds(ctx, session, from)
	if err != nil {
		return nil, Query{}, err
	}
	if err := c.in.reader.Begin(ctx, session); err != nil {
		return nil, Query{}, err
	}
	comparison, err := c.knowTies(ctx, session, from, s)
	if err != nil {
		return nil, Query{}, err
	}
	key, q := c.in.shape.Key, c.in.query
	standing := "CASE"
	if from.Rows > 0 {
		standing += fmt.Sprintf(" WHEN %s = %s THEN '%c'", key.Name, q.Placeholder(key.value(from.Value)), atStart)
	}
	if s.settled != nil {
		standing += fmt.Sprintf(" WHEN %s < %s THEN NULL", key.Name, q.Placeholder(key.value(*s.settled)))
		standing += fmt.Sprintf(" WHEN %s = %s THEN '%c'", key.Name, q.Placeholder(key.value(*s.settled)), atBound)
	}
	if s.newest != nil {
		standing += fmt.Sprintf(" WHEN %s <= %s THEN '%c'", key.Name, q.Placeholder(key.value(*s.newest)), ahead)
	}
	standing += fmt.Sprintf(" WHEN %s THEN '%c' ELSE '%c' END", key.Plausible, later, ahead)
	q.Text = c.in.selecting(c.in.shape.Selected + ", " + standing).Text
	if from.Rows > 0 {
		// A row without a value is read too, so that it is rejected and not missed.
		value := q.Placeholder(key.value(from.Value))
		q.Text += fmt.Sprintf(" WHERE %s %s %s OR %[1]s IS NULL", key.Name, comparison, value)
	}
	q.Text += " ORDER BY " + key.Order
	return s, q, nil
}

// knowTies readies the scan to leave out the rows at the watermark, and returns how the rows to ask for compare with that.
func (c *cursor) knowTies(ctx context.Context, session Session, from *position, s *scan) (comparison string, _ error) {
	for _, hash := range from.Hashes {
		s.ties[hash]++
	}
	otherColumns := from.Source != nil && from.Source.Columns != s.source.Columns
	if from.Rows == 0 || from.Hashes != nil && !otherColumns {
		return ">=", nil
	}
	now, err := c.readTies(ctx, session, from.Value)
	switch {
	case err != nil || now.equals(from.watermark):
		return ">", err
	case otherColumns && now.Rows == from.Rows: // the same rows, with other hashes
		s.first = step{reached: now, startsOver: true}
		return ">", nil
	}
	clear(s.ties)
	s.first.startsOver = true
	c.in.run.Log.Warn("the rows that share the last value of the incremental column are too many, or have other columns, "+
		"to tell the new ones, so all are read again", "value", from.Value)
	return ">=", nil
}

// readTies returns the watermark that the rows with a value now make.
func (c *cursor) readTies(ctx context.Context, session Session, value string) (watermark, error) {
	q := c.in.selecting(c.in.shape.Selected)
	placeholder := q.Placeholder(c.in.shape.Key.value(value))
	q.Text += " WHERE " + c.in.shape.Key.Name + " = " + placeholder
	one := c.newRows(nil)
	err := c.in.reader.Each(ctx, session, q, func(values [][]byte) error {
		err := one.add(values)
		if err == nil {
			one.step.reach(value, one.hash(0))
			one.dropLast()
		}
		return err
	})
	return one.step.reached, err
}

// isSurelyNew reports whether a row is settled, with no known row left that it could be. Nearly all are.
func (s *scan) isSurelyNew(values [][]byte) bool {
	return values[len(values)-1] == nil && len(s.ahead) == 0
}

// add appends a row to the batch, unless it is known or left for later.
func (s *scan) add(batch *rows, values [][]byte) error {
	standing := byte(settled)
	if sent := values[batch.width]; sent != nil {
		standing = sent[0]
	}
	if err := batch.add(values[:batch.width]); err != nil {
		return err
	}
	row := batch.count() - 1
	if standing == settled && s.ahead[batch.hash(row)] == 0 {
		return nil
	}
	s.track(batch, row)
	hash := batch.hash(row)
	isNew := false
	switch {
	case batch.lacksKey(row):
		isNew = true
	case take(s.ties, hash):
	case standing != ahead && standing != later:
		isNew = !take(s.ahead, hash)
		if !isNew {
			batch.step.countAhead(hash, -1)
		}
		batch.step.reach(s.valueOf(standing, values[batch.width-1]), hash)
	case take(s.ahead, hash):
		s.remembered++
	case standing == ahead:
		isNew = true
		batch.step.countAhead(hash, 1)
		s.remembered++
	}
	if !isNew {
		batch.dropLast()
	}
	s.untracked = batch.count()
	if s.remembered > s.capacity+MaxTies { // open transactions account for at most MaxTies
		return fmt.Errorf("over %d rows have an incremental column that is infinite or in the future, such as %s; raise memory "+
			"to remember more, leave them out in the query, or name a column that only grows", s.capacity, values[batch.width-1])
	}
	return nil
}

func (s *scan) valueOf(standing byte, spelled []byte) string {
	switch standing {
	case atStart:
		return s.start
	case atBound:
		return *s.settled
	}
	return string(spelled)
}

// take counts one off, and reports whether there was one.
func take(counts map[uint64]int, hash uint64) bool {
	count := counts[hash]
	if count > 1 {
		counts[hash]--
	} else {
		delete(counts, hash)
	}
	return count > 0
}

// track moves the batch's step past its untracked rows before end.
func (s *scan) track(batch *rows, end int) {
	if s.untracked >= end {
		return
	}
	last, _ := batch.value(end-1, batch.width-1)
	value := string(last)
	for row := end - 1; row >= s.untracked; row-- {
		if key, _ := batch.value(row, batch.width-1); !bytes.Equal(key, last) {
			break
		}
		batch.step.reach(value, batch.hash(row))
	}
}

// endBatch completes a batch's step. A nil scan does nothing.
func (s *scan) endBatch(batch *rows) {
	if s == nil {
		return
	}
	s.track(batch, batch.count())
	batch.step.pending, batch.step.source = s.pending, s.source
	s.untracked = 0
}

// end also forgets the rows that were ahead, and have since been changed or deleted.
func (s *scan) end(last *rows) {
	s.endBatch(last)
	for hash, count := range s.ahead {
		last.step.countAhead(hash, -count)
	}
}
