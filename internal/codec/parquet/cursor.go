package parquet

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/metadata"
)

// cursor reads one leaf of a row group from start to end, a block at a time. Whichever executor
// needs a block first reads up to it and leaves the blocks before for theirs. So the columns of
// one huge row group are decoded side by side, and nobody waits for a turn.
type cursor struct {
	group *rowGroup
	leaf  *node
	meta  *metadata.ColumnChunkMetaData

	mu     sync.Mutex
	reader chunkReader
	values values
	// held has the entries that have been read and not yet taken.
	held  levels
	next  int
	ready map[int]leafRun
	err   error
}

// prepare reads up to a block, unless another executor is at the cursor.
func (c *cursor) prepare(block int) {
	if c.mu.TryLock() {
		c.readUpTo(block)
		c.mu.Unlock()
	}
}

// take returns the leaf's share of a block.
func (c *cursor) take(block int) (leafRun, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readUpTo(block)
	run, ok := c.ready[block]
	if !ok {
		return run, c.err
	}
	delete(c.ready, block)
	return run, nil
}

func (c *cursor) readUpTo(block int) {
	maps.DeleteFunc(c.ready, func(block int, _ leafRun) bool { return c.group.isFinished(block) })
	for ; c.err == nil && c.next <= block; c.next++ {
		var run leafRun
		run, c.err = c.readBlock()
		if c.err == nil && !c.group.isFinished(c.next) {
			c.ready[c.next] = run
		}
	}
}

func (c *cursor) listPages() (*io.SectionReader, []page, error) {
	chunk, err := c.group.pagesOf(c.meta)
	if err != nil {
		return nil, nil, err
	}
	pages, err := listPages(chunk, c.meta.NumValues())
	return chunk, pages, err
}

func (c *cursor) open() (chunkReader, error) {
	chunk, pages, err := c.listPages()
	if err != nil {
		return nil, err
	}
	if err := verifyChecksums(chunk, pages); err != nil {
		return nil, err
	}
	isRare := func(p page) bool { return !p.isCommon(c.leaf.depth) || p.kind == dataPageV2 }
	if slices.ContainsFunc(pages, c.group.isLarge) && !slices.ContainsFunc(pages, isRare) {
		column := c.group.footer.Schema.Column(c.leaf.column)
		if stream := newStream(chunk, pages, column, c.meta.Compression()); stream != nil {
			return stream, nil
		}
	}
	return c.group.library.Column(c.leaf.column)
}

var errRowCount = errors.New("it does not have as many rows as the footer says")

func (c *cursor) readBlock() (run leafRun, err error) {
	defer recoverAs(&err, "a page cannot be decoded")
	if c.reader == nil {
		c.reader, err = c.open()
		if err != nil {
			return run, err
		}
		c.values = c.leaf.newValues(c.reader)
	}
	rows := c.group.rowsOf(c.next)
	entries, nulls, err := c.readRows(rows)
	if err != nil {
		return run, err
	}
	run.def, c.held.def = c.held.def[:entries], c.held.def[entries:]
	var validity []byte
	if c.leaf.rep > 0 {
		run.rep, c.held.rep = c.held.rep[:entries], c.held.rep[entries:]
	}
	if nulls || c.leaf.rep > 0 {
		rows, validity = c.leaf.validity(run.levels)
	}
	run.column = c.values.take(c.leaf.Type, rows, validity)
	if c.next == c.group.blocks()-1 {
		if len(c.held.def) > 0 || c.hasNext() {
			return run, errRowCount
		}
		err = errors.Join(c.reader.Err(), c.reader.Close())
		c.reader, c.values = nil, nil
	}
	return run, err
}

// readRows reads until so many rows are held. It returns the number of their entries, and whether it met one without a value.
func (c *cursor) readRows(rows int) (entries int, nulls bool, err error) {
	if c.leaf.rep == 0 {
		for len(c.held.def) < rows && err == nil {
			var more bool
			more, err = c.readMore(rows - len(c.held.def))
			nulls = nulls || more
		}
		if errors.Is(err, io.EOF) {
			err = errRowCount
		}
		return rows, nulls, err
	}
	// A row with lists ends only where the next begins.
	for started := 0; ; {
		for ; entries < len(c.held.rep); entries++ {
			if c.held.rep[entries] == 0 {
				started++
				if started > rows {
					return entries, true, nil
				}
			} else if entries == 0 {
				return 0, false, errLevels
			}
		}
		if entries > maxText/8 {
			return 0, false, errors.New("its lists are too long")
		}
		_, err := c.readMore(max(1024, rows-started+1))
		switch {
		case errors.Is(err, io.EOF) && started == rows:
			return entries, true, nil
		case errors.Is(err, io.EOF):
			return 0, false, errRowCount
		case err != nil:
			return 0, false, err
		}
	}
}

// readMore adds at least one entry and at most size, and reports whether any has no value.
func (c *cursor) readMore(size int) (nulls bool, err error) {
	at := len(c.held.def)
	def := slices.Grow(c.held.def, size)[:at+size]
	var rep, newRep []int16
	if c.leaf.rep > 0 {
		rep = slices.Grow(c.held.rep, size)[:at+size]
		newRep = rep[at:]
	}
	if !c.hasNext() {
		return false, cmp.Or(c.reader.Err(), io.EOF)
	}
	entries, values, err := c.values.read(def[at:], newRep)
	if err != nil {
		return false, err
	}
	defined := 0
	for _, level := range def[at : at+entries] {
		if level >= c.leaf.def {
			defined++
		}
	}
	if entries == 0 || defined != values {
		return false, errors.New("a page has fewer values than it says")
	}
	c.held.def = def[:at+entries]
	if rep != nil {
		c.held.rep = rep[:at+entries]
	}
	return values < entries, nil
}

// hasNext looks past a page without values, at which the library stops.
func (c *cursor) hasNext() bool {
	const mostEmptyPages = 8
	for range mostEmptyPages {
		if c.reader.HasNext() {
			return true
		}
		if c.reader.Err() != nil {
			break
		}
	}
	return false
}
