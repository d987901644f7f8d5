package file

import (
	"slices"
	"sort"
	"strconv"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/state"
)

// part is a block with its place in the input.
type part struct {
	file   *reading
	block  codec.Block
	number int // of the block in its file, from 1
	// first is above zero for the later parts of a block that is too heavy for one batch: the number of records before it.
	first  int
	end    blockOffset
	weight int
	member string      // the file in a zip archive that has the block
	sheet  codec.Sheet // nil unless the block is from a workbook
}

// unit is one record of a file.
type unit struct {
	*part
	index int
}

// origin describes the records of one chunk, which may come from several small files. They are
// numbered throughout, since that is how rows that take different routes get back into order.
type origin struct {
	parts []part
	// firsts has the number of the first unit of each part.
	firsts      []int
	namesByText func() bool
}

func (o *origin) unit(number int) unit {
	i := sort.SearchInts(o.firsts, number+1) - 1
	return unit{&o.parts[i], number - o.firsts[i]}
}

func (o *origin) Place(number int) string {
	u := o.unit(number)
	if u.sheet != nil {
		return u.name() + ":" + u.sheet.Cell(u.index)
	}
	return u.name() + ":" + strconv.FormatInt(u.block.Line(u.index), 10)
}

func (o *origin) Data(number int) []byte {
	u := o.unit(number)
	return u.block.Text(u.index)
}

// AppendID names a record by its file's path, its place and its own text, so that mending another record does not change it.
// A record without text, and one in a watched folder, to which the same file may be sent again, goes by its whole file.
func (o *origin) AppendID(dst []byte, number int) []byte {
	u := o.unit(number)
	if text := u.block.Text(u.index); text != nil && o.namesByText() && u.file.regular {
		dst = strconv.AppendUint(dst, xxh3.HashSeed(text, u.file.pathHash), 32)
	} else if id := u.file.id(); id != "" {
		dst = append(dst, id...)
	} else {
		return dst
	}
	dst = strconv.AppendInt(append(dst, '.'), int64(u.number), 36)
	return strconv.AppendInt(append(dst, '.'), int64(u.first+u.index), 36)
}

// namesByText is asked only for an output that needs ids, which has begun the epoch already.
func (in *Input) namesByText() bool {
	if in.Watch || in.run.Epoch == nil {
		return false
	}
	epoch, err := in.run.Epoch()
	return err == nil && !state.IsFormat1Epoch(epoch)
}

// decode makes as few batches of the parts as their formats allow.
func (in *Input) decode(parts []part, out *components.Output) error {
	o := &origin{parts: parts, namesByText: sync.OnceValue(in.namesByText)}
	for next := 0; len(parts) > 0; {
		decoded, firsts, err := decodeFirst(parts)
		if err != nil {
			return parts[0].file.explain(err)
		}
		count(parts, firsts, decoded)
		for _, first := range firsts {
			o.firsts = append(o.firsts, next+first)
		}
		next = max(renumber(&decoded, next), o.firsts[len(o.firsts)-1])
		in.metadata.Emit(out, decoded, o, o.unit)
		parts = parts[len(firsts):]
	}
	return nil
}

// decodeFirst decodes the first part and those after it that it joins. Firsts has the first unit of each.
func decodeFirst(parts []part) (decoded codec.Decoded, firsts []int, err error) {
	blocks := []codec.Block{parts[0].block}
	joiner, joins := blocks[0].(codec.Joiner)
	for joins && len(blocks) < len(parts) && joiner.Joins(parts[len(blocks)].block) {
		blocks = append(blocks, parts[len(blocks)].block)
	}
	if len(blocks) > 1 {
		decoded, firsts = joiner.DecodeJoined(blocks)
		return decoded, firsts, nil
	}
	decoded, err = blocks[0].Decode()
	return decoded, []int{0}, err
}

// renumber makes the units count from first, and returns a number above them all.
func renumber(decoded *codec.Decoded, first int) (next int) {
	batch := components.Batch{Record: decoded.Record, Units: decoded.Units}
	next = first
	if batch.Len() > 0 {
		next += batch.Unit(batch.Len()-1) + 1
	}
	for i := range decoded.Rejects {
		decoded.Rejects[i].Row += first
		next = max(next, decoded.Rejects[i].Row+1)
	}
	if first > 0 {
		decoded.Units = make([]int32, batch.Len())
		for row := range decoded.Units {
			decoded.Units[row] = int32(first + batch.Unit(row))
		}
	}
	return next
}

// count tells the file of each decoded part whether it has a good row, and which are bad.
func count(parts []part, firsts []int, decoded codec.Decoded) {
	rejects, rows := decoded.Rejects, int(decoded.Record.NumRows())
	for i, first := range slices.Backward(firsts) {
		rowsBefore := min(first, rows)
		if decoded.Units != nil {
			rowsBefore, _ = slices.BinarySearch(decoded.Units, int32(first))
		}
		own := sort.Search(len(rejects), func(i int) bool { return rejects[i].Row >= first })
		parts[i].file.count(parts[i], rows > rowsBefore || decoded.Filtered > 0, rejects[own:], first)
		rejects, rows = rejects[:own], rowsBefore
	}
}
