package transform

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// KeyCondition lets a source leave out the rows whose keys the table lacks, or returns nil if those matter. If a filter
// stands between the two, before is its condition, and dropped is told how many rows that would have passed on in vain.
func (l *Lookup) KeyCondition(before codec.Filter, dropped func(rows int)) codec.Filter {
	isRandom := func(key evaluator) bool { return key.(*components.Expr).Random() }
	if !l.dropsUnmatched || l.kind().needsUnmatched() || len(l.Keys) == 0 || slices.ContainsFunc(l.mine, isRandom) {
		return nil
	}
	c := &keyCondition{Lookup: l, dropped: dropped}
	if before != nil {
		filter, ok := before.(condition)
		if !ok {
			return nil
		}
		c.before = &filter
	}
	return c
}

type keyCondition struct {
	*Lookup
	before  *condition
	dropped func(rows int)
}

func (c keyCondition) Uses() *schema.Used {
	if c.before == nil {
		return c.mine.uses()
	}
	return c.mine.uses().Union(c.before.Uses())
}

// MayKeep leaves the keys aside behind a filter, whose rows have to be counted.
func (c keyCondition) MayKeep(least, most arrow.Record) bool {
	if c.before != nil {
		return c.before.MayKeep(least, most)
	}
	table := c.table.Load()
	if table == nil || table.all == nil || !c.plainKeys || c.AsOf != nil {
		return true
	}
	low, _ := c.mine.eval(least)
	high, _ := c.mine.eval(most)
	return table.all.MayHave(low, high)
}

func (c keyCondition) Keep(record arrow.Record) []int32 {
	if c.before == nil {
		return c.withKnownKeys(record)
	}
	rows, failed := c.before.Where.Select(record)
	if failed != nil {
		return c.before.Keep(record)
	}
	if len(rows) == 0 {
		return rows
	}
	known := c.withKnownKeys(schema.TakeRecord(record, rows, c.mine.uses()))
	c.dropped(len(rows) - len(known))
	for i, at := range known {
		known[i] = rows[at]
	}
	return known
}

// withKnownKeys keeps all rows if it cannot tell, or if one of them is to become a reject.
func (c keyCondition) withKnownKeys(record arrow.Record) []int32 {
	table, count := c.table.Load(), int(record.NumRows())
	columns, failed := c.mine.eval(record)
	if table == nil || table.disk != nil || failed != nil {
		return schema.Without(count, nil)
	}
	rows, _ := withCandidates(table.find(c.keysOf(columns, count)))
	return rows
}
