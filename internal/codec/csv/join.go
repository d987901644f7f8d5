package csv

import (
	"slices"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
)

// Joins implements [codec.Joiner].
func (b *block) Joins(other codec.Block) bool {
	o, ok := other.(*block)
	return ok && o.plan == b.plan && o.layout == b.layout && o.index.dialect == b.index.dialect && slices.Equal(o.styles, b.styles)
}

// DecodeJoined implements [codec.Joiner].
func (b *block) DecodeJoined(blocks []codec.Block) (decoded codec.Decoded, firsts []int) {
	size := 0
	for _, other := range blocks {
		size += len(other.(*block).chunk.Data) + 1
	}
	joined := block{plan: b.plan, layout: b.layout, styles: b.styles, index: indexes.Get().(*index)}
	defer joined.Release()
	joined.index.reset(b.index.dialect)
	data := lex.Allocate(nil, size)
	for _, other := range blocks {
		x, text := other.(*block).index, other.(*block).chunk.Data
		firsts = append(firsts, joined.index.count())
		joined.index.extend(x)
		data = append(data, text...)
		if len(text) < x.start(x.count()) {
			data = append(data, '\n')
		}
	}
	joined.chunk.Data = data
	return joined.decode(), firsts
}

// extend adds the records of a text that follows.
func (x *index) extend(more *index) {
	extend := func(own, added []int32, shift int) []int32 {
		for _, n := range added {
			own = append(own, n+int32(shift))
		}
		return own
	}
	size, cells, count := x.start(x.count()), len(x.ends)-1, x.count()
	x.ends, x.records, x.broken = extend(x.ends, more.ends[1:], size), extend(x.records, more.records[1:], cells), extend(x.broken, more.broken, count)
}
