package file

import (
	"fmt"
	"slices"
	"sort"
	"strconv"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
)

// part is a block with its place in the input.
type part struct {
	file   *reading
	block  codec.Block
	number int // of the block in its file, from 1
}

// unit is one record of a file.
type unit struct {
	*part
	index int
}

// origin describes the records of one batch, which may come from several small files.
type origin struct {
	parts []part
	// firsts has the number that the first unit of each part has in the batch.
	firsts []int
}

func (o *origin) unit(number int) unit {
	i := sort.SearchInts(o.firsts, number+1) - 1
	return unit{&o.parts[i], number - o.firsts[i]}
}

func (o *origin) Place(number int) string {
	u := o.unit(number)
	return u.file.name + ":" + strconv.FormatInt(u.block.Line(u.index), 10)
}

func (o *origin) Data(number int) []byte {
	u := o.unit(number)
	return u.block.Text(u.index)
}

func (o *origin) AppendID(dst []byte, number int) []byte {
	u := o.unit(number)
	id := u.file.id()
	if id == "" {
		return dst
	}
	dst = strconv.AppendInt(append(append(dst, id...), '.'), int64(u.number), 36)
	return strconv.AppendInt(append(dst, '.'), int64(u.index), 36)
}

// decode makes as few batches of the parts as their formats allow.
func (in *Input) decode(parts []part, out *components.Output) error {
	for len(parts) > 0 {
		blocks := []codec.Block{parts[0].block}
		joiner, joins := blocks[0].(codec.Joiner)
		for joins && len(blocks) < len(parts) && joiner.Joins(parts[len(blocks)].block) {
			blocks = append(blocks, parts[len(blocks)].block)
		}
		o := &origin{parts: parts[:len(blocks)], firsts: []int{0}}
		var decoded codec.Decoded
		var err error
		if len(blocks) > 1 {
			decoded, o.firsts = joiner.DecodeJoined(blocks)
		} else if decoded, err = blocks[0].Decode(); err != nil {
			return fmt.Errorf("%s: %w", parts[0].file.name, err)
		}
		o.count(decoded)
		in.metadata.Emit(out, decoded, o, o.unit)
		parts = parts[len(blocks):]
	}
	return nil
}

// count tells each file whether it has a good row, and which are bad.
func (o *origin) count(decoded codec.Decoded) {
	rejects, rows := decoded.Rejects, int(decoded.Record.NumRows())
	for i, p := range slices.Backward(o.parts) {
		first := o.firsts[i]
		rowsBefore := min(first, rows)
		if decoded.Units != nil {
			rowsBefore, _ = slices.BinarySearch(decoded.Units, int32(first))
		}
		own := sort.Search(len(rejects), func(i int) bool { return rejects[i].Row >= first })
		p.file.count(p, rows > rowsBefore, rejects[own:], first)
		rejects, rows = rejects[:own], rowsBefore
	}
}
