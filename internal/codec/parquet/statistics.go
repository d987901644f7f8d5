package parquet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/jobrun/jobrun/schema"
)

// extremes are the min_value and max_value of some statistics, or nil. The older min and max
// are not read, since writers disagreed on their order.
type extremes struct{ least, most []byte }

// bounds gives a column's bounds in the whole group.
func (g *rowGroup) bounds(column int) (least, most arrow.Array) {
	var e extremes
	leaf := g.columns[column]
	if g.isOrdered(leaf) {
		meta := g.footer.RowGroups[g.number].Columns[leaf.column].MetaData
		if meta != nil && meta.Statistics != nil {
			e = extremes{meta.Statistics.MinValue, meta.Statistics.MaxValue}
		}
	}
	return leaf.boundsOf(e)
}

// bounds gives a column's bounds in the pages of the block.
func (b *block) bounds(column int) (least, most arrow.Array) {
	leaf, chunk, rows := b.group.columns[column], b.group.chunks[column], b.span()
	if !b.group.isOrdered(leaf) || chunk.open() != nil || chunk.flat.Load() == nil {
		return b.group.bounds(column)
	}
	flat := chunk.flat.Load()
	first := flat.pageAt(rows.from)
	all := flat.pages[first].extremes
	for i := first; i <= flat.pageAt(rows.to-1); i++ {
		e := flat.pages[i].extremes
		if !leaf.isSound(e) {
			return b.group.bounds(column)
		}
		if leaf.compare(e.least, all.least) < 0 {
			all.least = e.least
		}
		if leaf.compare(e.most, all.most) > 0 {
			all.most = e.most
		}
	}
	return leaf.boundsOf(all)
}

// readPageIndex gives the pages the statistics of the column index, where Spark has them. A faulty index is ignored.
func (g *rowGroup) readPageIndex(c *flatChunk) {
	defer recoverAs(new(error), "")
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	indexes, err := g.splitter.library.GetPageIndexReader().RowGroup(g.number)
	if err != nil || indexes == nil {
		return
	}
	index, err := indexes.GetColumnIndex(c.leaf.column)
	if err != nil || index == nil || len(index.GetNullPages()) != len(c.pages) {
		return
	}
	for i, onlyNulls := range index.GetNullPages() {
		if !onlyNulls {
			c.pages[i].extremes = extremes{index.GetMinValues()[i], index.GetMaxValues()[i]}
		}
	}
}

// isOrdered reports whether a column's statistics are in an order that is known, and is that of its values in a job.
func (g *rowGroup) isOrdered(leaf *node) bool {
	if !leaf.isFlat() {
		return false
	}
	switch leaf.Type.ID() {
	case arrow.UINT32, arrow.UINT64, arrow.TIME32, arrow.TIME64:
		return false
	}
	orders := g.footer.ColumnOrders
	if orders == nil {
		return leaf.physical != parquet.Types.ByteArray // numbers have only ever had one order
	}
	return leaf.column < len(orders) && orders[leaf.column].IsSetTYPE_ORDER()
}

// isSound reports whether statistics can be right.
func (n *node) isSound(e extremes) bool {
	if e.least == nil || e.most == nil {
		return false
	}
	if size := n.physical.ByteSize(); n.physical != parquet.Types.ByteArray && (len(e.least) != size || len(e.most) != size) {
		return false
	}
	if n.isFloat() && (math.IsNaN(floatOf(e.least)) || math.IsNaN(floatOf(e.most))) {
		return false
	}
	return n.compare(e.least, e.most) <= 0
}

func (n *node) isFloat() bool {
	return n.physical == parquet.Types.Float || n.physical == parquet.Types.Double
}

func floatOf(value []byte) float64 {
	if len(value) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(value))
}

func (n *node) compare(a, b []byte) int {
	switch n.physical {
	case parquet.Types.Int32:
		return cmp.Compare(int32(binary.LittleEndian.Uint32(a)), int32(binary.LittleEndian.Uint32(b)))
	case parquet.Types.Int64:
		return cmp.Compare(int64(binary.LittleEndian.Uint64(a)), int64(binary.LittleEndian.Uint64(b)))
	case parquet.Types.Float, parquet.Types.Double:
		return cmp.Compare(floatOf(a), floatOf(b))
	}
	return bytes.Compare(a, b)
}

// boundsOf gives each bound as a column of one row, which is null if it is not known.
func (n *node) boundsOf(e extremes) (least, most arrow.Array) {
	unknown := array.MakeArrayOfNull(memory.DefaultAllocator, n.Type, 1)
	switch {
	case !n.isSound(e):
		return unknown, unknown
	case n.isFloat(): // statistics leave out NaN, which in a job is above every number
		return n.valueOf(e.least), unknown
	}
	return n.valueOf(e.least), n.valueOf(e.most)
}

func (n *node) valueOf(stored []byte) arrow.Array {
	if n.physical == parquet.Types.ByteArray {
		return schema.WrapTexts(n.Type, schema.Texts{Offsets: []int32{0, int32(len(stored))}, Data: stored}, nil)
	}
	// One number of the right size always decodes.
	column := n.flatColumns(&pageContent{}, 0)(1)
	_ = column.addPlain(&pageContent{values: stored}, 0, 1)
	value, _ := column.finish(1, nil)
	return value
}
