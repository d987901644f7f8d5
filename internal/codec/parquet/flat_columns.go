package parquet

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// flatColumn collects the values that are not null, and at the end puts the nulls between them.
type flatColumn interface {
	addPlain(content *pageContent, first, count int) error
	addCoded(indices *hybrid, count int) error
	finish(rows int, validity []byte) (arrow.Array, error)
}

// isFlat reports whether a column's type is one that a [flatChunk] reads.
func (n *node) isFlat() bool {
	if n.children != nil || n.Type.ID() == arrow.NULL {
		return false
	}
	switch n.physical {
	case parquet.Types.Int32, parquet.Types.Int64, parquet.Types.Float, parquet.Types.Double:
		return true
	}
	return n.physical == parquet.Types.ByteArray && n.Type.ID() != arrow.DECIMAL128
}

// flatColumns returns what starts the columns of a chunk that has the given dictionary, which it copies.
func (n *node) flatColumns(dictionary *pageContent, entries int) func(rows int) flatColumn {
	switch n.physical {
	case parquet.Types.Int32, parquet.Types.Float:
		return numberColumns[int32](n.Type, dictionary, entries)
	case parquet.Types.Int64, parquet.Types.Double:
		return numberColumns[int64](n.Type, dictionary, entries)
	}
	return textColumns(n.Type, dictionary, entries)
}

// numberColumn holds floats by their bits.
type numberColumn[T int32 | int64] struct {
	typ                arrow.DataType
	dictionary, values []T
}

func numberColumns[T int32 | int64](t arrow.DataType, dictionary *pageContent, entries int) func(int) flatColumn {
	values := make([]T, entries)
	copy(bytesOf(values), dictionary.values)
	return func(rows int) flatColumn {
		return &numberColumn[T]{typ: t, dictionary: values, values: make([]T, 0, rows)}
	}
}

// bytesOf takes the machine to be little-endian, as Arrow does.
func bytesOf[T any](values []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
}

// extend returns the next values of a slice that has room for them.
func extend[T any](values *[]T, count int) []T {
	*values = (*values)[:len(*values)+count]
	return (*values)[len(*values)-count:]
}

func (c *numberColumn[T]) addPlain(content *pageContent, first, count int) error {
	var one T
	copy(bytesOf(extend(&c.values, count)), content.values[first*int(unsafe.Sizeof(one)):])
	return nil
}

func (c *numberColumn[T]) addCoded(indices *hybrid, count int) error {
	return lookUp(indices, c.dictionary, extend(&c.values, count))
}

// lookUp fills values with the entries that the next indices name.
func lookUp[T any](indices *hybrid, dictionary, values []T) error {
	var buffer [256]int32
	for part := range slices.Chunk(values, len(buffer)) {
		codes := buffer[:len(part)]
		if err := readHybrid(indices, codes); err != nil {
			return err
		}
		for i, code := range codes {
			if uint(code) >= uint(len(dictionary)) {
				return errPageContent
			}
			part[i] = dictionary[uint(code)]
		}
	}
	return nil
}

func (c *numberColumn[T]) finish(rows int, validity []byte) (arrow.Array, error) {
	values := spread(c.values, rows, validity, 0)
	if c.typ.ID() != arrow.DECIMAL128 {
		return schema.WrapValues(c.typ, values, validity), nil
	}
	decimals := make([]decimal128.Num, rows)
	for i, value := range values {
		decimals[i] = decimal128.New(int64(value)>>63, uint64(value))
	}
	return schema.WrapValues(c.typ, decimals, validity), nil
}

// spread moves values, which have room for all rows, to the rows that are valid, and gives the others null.
func spread[T int32 | int64](values []T, rows int, validity []byte, null T) []T {
	next := len(values)
	values = values[:rows]
	for row := rows - 1; row >= next; row-- {
		valid := int(validity[row>>3] >> (row & 7) & 1)
		next -= valid
		values[row] = null ^ (values[next]^null)&T(-valid) // a branch would often be mispredicted
	}
	return values
}

// textColumn holds codes for as long as all its pages have them, and texts after that.
type textColumn struct {
	*textDictionary
	typ   arrow.DataType
	rows  int
	codes []int32
	texts schema.Texts
}

// textDictionary has a chunk's entries, and then one that is null.
type textDictionary struct {
	shared           *schema.Dictionary
	entries, longest int
}

var errTooMuchText = fmt.Errorf("a batch of its rows has more than the limit of %d MiB", maxText>>20)

func textColumns(t arrow.DataType, dictionary *pageContent, entries int) func(int) flatColumn {
	texts := appendTexts(schema.Texts{Offsets: make([]int32, 1, entries+2)}, dictionary, 0, entries)
	d := &textDictionary{entries: entries}
	for i := range entries {
		d.longest = max(d.longest, len(texts.At(i)))
	}
	texts.Offsets = append(texts.Offsets, int32(len(texts.Data)))
	validity := schema.AllValid(entries + 1)
	validity[entries/8] &^= 1 << (entries % 8)
	d.shared = &schema.Dictionary{Values: schema.WrapTexts(t, texts, validity)}
	return func(rows int) flatColumn { return &textColumn{textDictionary: d, typ: t, rows: rows} }
}

// appendTexts copies plain values without their lengths. The offsets have room for them.
func appendTexts(texts schema.Texts, content *pageContent, first, count int) schema.Texts {
	if count == 0 {
		return texts
	}
	starts, at := content.starts[first:][:count+1], len(texts.Data)
	size := at + int(starts[count]-starts[0]) - 4*count
	data, source := slices.Grow(texts.Data, size-at+slack)[:size+slack], content.values
	ends := extend(&texts.Offsets, count)
	for i := range ends {
		from, to := int(starts[i])+4, int(starts[i+1])
		copyText(data[at:], source[from:], to-from)
		at += to - from
		ends[i] = int32(at)
	}
	texts.Data = data[:size]
	return texts
}

func (c *textColumn) addPlain(content *pageContent, first, count int) error {
	if err := c.expand(); err != nil {
		return err
	}
	if len(c.texts.Data)+int(content.starts[first+count]-content.starts[first]) > maxText {
		return errTooMuchText
	}
	c.texts = appendTexts(c.texts, content, first, count)
	return nil
}

func (c *textColumn) addCoded(indices *hybrid, count int) error {
	if c.codes == nil {
		c.codes = make([]int32, 0, c.rows)
	}
	codes := extend(&c.codes, count)
	if err := readHybrid(indices, codes); err != nil {
		return err
	}
	entries := uint32(c.entries)
	for _, code := range codes {
		if uint32(code) >= entries {
			return errPageContent
		}
	}
	return nil
}

// expand turns the codes so far into texts.
func (c *textColumn) expand() error {
	if c.texts.Offsets == nil {
		c.texts.Offsets = make([]int32, 1, c.rows+1)
	}
	entries := schema.TextsOf(c.shared.Values)
	for _, code := range c.codes {
		entry := entries.At(int(code))
		if len(c.texts.Data)+len(entry) > maxText {
			return errTooMuchText
		}
		c.texts.Data = append(c.texts.Data, entry...)
		c.texts.Offsets = append(c.texts.Offsets, int32(len(c.texts.Data)))
	}
	c.codes = c.codes[:0]
	return nil
}

func (c *textColumn) finish(rows int, validity []byte) (arrow.Array, error) {
	if c.texts.Offsets == nil && c.typ.ID() == arrow.STRING && c.longest*rows <= maxText {
		return schema.WrapCoded(c.shared, spread(c.codes, rows, validity, int32(c.entries)), validity), nil
	}
	if err := c.expand(); err != nil {
		return nil, err
	}
	next := len(c.texts.Offsets) - 1
	offsets := c.texts.Offsets[:rows+1]
	for row := rows - 1; row >= next; row-- {
		offsets[row+1] = offsets[next]
		next -= int(validity[row>>3] >> (row & 7) & 1)
	}
	return schema.WrapTexts(c.typ, schema.Texts{Offsets: offsets, Data: c.texts.Data}, validity), nil
}
