package keyed

import (
	"encoding/binary"
	"unsafe"
)

// portable is an accumulator that can hand a group's state to another process that runs the same program.
type portable interface {
	appendState(dst []byte, group int32) []byte
	// readState sets a group that is clear, and returns what follows its state.
	readState(src []byte, group int32) []byte
}

// Rests is the grouping of an aggregator that leaves out the first row of each group.
type Rests struct {
	plainGroups
	// Firsts lists the rows of the last batch that were left out. Groups are numbered from 0 in that order.
	Firsts []int32
	totals totals
	summed paged[bool]
}

// OnlyRests changes an aggregator that has no window and no rows yet. It returns nil
// if some result depends on the order of the rows, or on all their values.
func (a *Aggregator) OnlyRests() *Rests {
	for _, total := range a.totals {
		switch total := total.(type) { // others may embed a part that is portable
		case *counter, *wholeSum, *floatSum, *decimalSum, *deviation, *extreme:
		case *picker:
			if total.values != nil {
				return nil
			}
		default:
			return nil
		}
	}
	r := &Rests{totals: a.totals}
	a.groups = r
	return r
}

func (r *Rests) assign(batch *GroupBatch, _ int64, ids []int32, accumulate func()) {
	r.Firsts = r.Firsts[:0]
	r.resolve(batch.keys, nil, ids, func(row int, _ int32) { r.Firsts = append(r.Firsts, int32(row)) })
	for _, row := range r.Firsts {
		ids[row] = none
	}
	r.summed.grow(r.ids.next)
	for _, id := range ids {
		if id != none {
			*r.summed.at(id) = true
		}
	}
	accumulate()
}

// AppendRest appends the state of a group for [Aggregator.Absorb], unless it has no rows.
func (r *Rests) AppendRest(dst []byte, group int32) []byte {
	if *r.summed.at(group) {
		for _, total := range r.totals {
			dst = total.(portable).appendState(dst, group)
		}
	}
	return dst
}

// Absorb adds a rest to the group of a row of the last batch.
func (a *Aggregator) Absorb(row int, rest []byte) {
	spare := a.groups.numbers().next
	a.totals.grow(spare + 1)
	for _, total := range a.totals {
		rest = total.(portable).readState(rest, spare)
	}
	a.totals.merge(a.ids[row], spare)
	a.totals.clear(spare)
}

func (p *paged[T]) bytesAt(i int32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(p.at(i))), unsafe.Sizeof(*p.at(i)))
}

func (p *paged[T]) appendState(dst []byte, group int32) []byte {
	return append(dst, p.bytesAt(group)...)
}

func (p *paged[T]) readState(src []byte, group int32) []byte {
	return src[copy(p.bytesAt(group), src):]
}

func (e *extreme) appendState(dst []byte, group int32) []byte {
	return e.words.appendState(e.known.appendState(dst, group), group)
}

func (e *extreme) readState(src []byte, group int32) []byte {
	return e.words.readState(e.known.readState(src, group), group)
}

// A picker without values is min or max of a type that is wider than a word.
func (p *picker) appendState(dst []byte, group int32) []byte {
	if dst = p.rows.appendState(dst, group); *p.rows.at(group) == 0 {
		return dst
	}
	value := p.ranks.cells.get(group)
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func (p *picker) readState(src []byte, group int32) []byte {
	if src = p.rows.readState(src, group); *p.rows.at(group) == 0 {
		return src
	}
	size, n := binary.Uvarint(src)
	p.ranks.cells.set(group, src[n:][:size])
	return src[n:][size:]
}
