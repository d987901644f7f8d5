package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

var (
	errShort   = errors.New("it ends within a value")
	errNumber  = errors.New("a number is too long")
	errLength  = errors.New("a length is negative")
	errBranch  = errors.New("a union's branch is not in the schema")
	errSymbol  = errors.New("an enum's symbol is not in the schema")
	errBoolean = errors.New("a boolean is neither 0 nor 1")
	errSwollen = errors.New("its values would take far more room than its bytes can account for")
)

// Nulls, empty records and an enum's symbols take less room on the wire than in a column, or none. So a
// cursor may build baseRoom bytes of them, and swell times what it reads.
const baseRoom, swell = schema.MaxRecordBytes, 64

// cursor reads encoded values. After damage it gives zeros, so that a caller need only look between rows.
type cursor struct {
	data   []byte
	at     int
	damage error
	// room is what is left for values that take more than their bytes.
	room int

	// bad is the fault of a value that no column holds. The row is read to its end all the same.
	bad     error
	setNull bool
	nulled  int
}

func (c *cursor) fail(err error) {
	if c.damage == nil {
		c.damage = err
	}
	c.at = len(c.data)
}

func (c *cursor) spend(bytes int) {
	c.room -= bytes
	if c.room < 0 {
		c.room = 0
		c.fail(errSwollen)
	}
}

func (c *cursor) long() int64 {
	if c.at < len(c.data) && c.data[c.at] < 0x80 {
		n := c.data[c.at]
		c.at++
		return int64(n>>1) ^ -int64(n&1)
	}
	return c.longer()
}

func (c *cursor) longer() int64 {
	n, size := binary.Varint(c.data[c.at:])
	switch {
	case size == 0:
		c.fail(errShort)
	case size < 0:
		c.fail(errNumber)
	default:
		c.at += size
	}
	return n
}

func (c *cursor) take(size int64) []byte {
	if uint64(size) > uint64(len(c.data)-c.at) {
		c.fail(errShort)
		if size < 0 {
			c.damage = errLength
		}
		return nil
	}
	c.at += int(size)
	return c.data[c.at-int(size) : c.at]
}

// word reads a little-endian number of 4 or 8 bytes.
func (c *cursor) word(size int64) uint64 {
	switch bytes := c.take(size); len(bytes) {
	case 4:
		return uint64(binary.LittleEndian.Uint32(bytes))
	case 8:
		return binary.LittleEndian.Uint64(bytes)
	}
	return 0
}

func (c *cursor) sized(n *node) []byte {
	if n.kind == fixedKind {
		return c.take(int64(n.size))
	}
	return c.take(c.long())
}

// items reads the count of the next block of an array or map, each of whose items takes some room.
func (c *cursor) items(weight int) int {
	count := c.long()
	if count < 0 {
		count = -count
		c.long() // its size in bytes
	}
	if uint64(count) > uint64(c.room/weight) {
		c.fail(errSwollen)
		return 0
	}
	c.room -= int(count) * weight
	return int(count)
}

func (c *cursor) read(s *step, b *schema.Builder) {
	if s.op == unionOp {
		branch := c.long()
		if uint64(branch) >= uint64(len(s.inner)) {
			c.fail(errBranch)
			return
		}
		s = &s.inner[branch]
	}
	switch s.op {
	case skipOp:
		c.skip(s.node, 0)
	case nullOp:
		c.spend(s.weight)
		b.AppendNull()
	case booleanOp:
		value := c.take(1)
		if value != nil && value[0] > 1 {
			c.fail(errBoolean)
		}
		b.Bools = append(b.Bools, value != nil && value[0] == 1)
	case intOp:
		n := c.long()
		if n != int64(int32(n)) {
			c.fail(errNumber)
		}
		b.Int32s = append(b.Int32s, int32(n))
	case longOp:
		b.Int64s = append(b.Int64s, c.long())
	case floatOp:
		b.Float32s = append(b.Float32s, math.Float32frombits(uint32(c.word(4))))
	case widenOp:
		b.Float64s = append(b.Float64s, float64(math.Float32frombits(uint32(c.word(4)))))
	case doubleOp:
		b.Float64s = append(b.Float64s, math.Float64frombits(c.word(8)))
	case bytesOp:
		b.AppendBytes(c.take(c.long()))
	case recordOp:
		c.record(s, b.Children)
		b.EndStruct()
	default:
		c.readRare(s, b)
	}
}

func (c *cursor) record(s *step, columns []*schema.Builder) {
	for i := range s.inner {
		if f := &s.inner[i]; f.op == skipOp {
			c.skip(f.node, 0)
		} else {
			c.read(f, columns[f.column])
		}
	}
	for i := range s.defaults {
		f, data, at := &s.defaults[i], c.data, c.at
		c.data, c.at = f.encoded, 0
		c.read(&f.step, columns[f.column])
		c.data, c.at = data, at
		c.spend(len(f.encoded))
	}
}

func (c *cursor) readRare(s *step, b *schema.Builder) {
	switch s.op {
	case fixedOp:
		b.AppendBytes(c.sized(s.node))
	case enumOp:
		at := c.long()
		if uint64(at) >= uint64(len(s.node.symbols)) {
			c.fail(errSymbol)
			return
		}
		c.spend(len(s.node.symbols[at]))
		b.AppendString(s.node.symbols[at])
	case millisOp:
		if millis := c.long(); millis*1000/1000 == millis {
			b.Int64s = append(b.Int64s, millis*1000)
		} else {
			c.refuse(s, b, fmt.Errorf("%d milliseconds since 1970 is out of range", millis))
		}
	case decimalOp:
		if n, ok := unscaled(c.sized(s.node)); ok {
			b.Decimals = append(b.Decimals, n)
		} else {
			c.refuse(s, b, errDigits)
		}
	case logicalTextOp:
		if text, err := c.appendLogical(b.Data, s.node); err == nil {
			c.spend(len(text) - len(b.Data))
			b.Data = text
			b.EndText()
		} else {
			c.refuse(s, b, err)
		}
	case listOp:
		element := &s.inner[0]
		for count := c.items(element.weight); count > 0; count = c.items(element.weight) {
			for ; count > 0 && c.damage == nil; count-- {
				c.read(element, b.Children[0])
			}
		}
		b.EndList()
	case memberOp:
		c.readMember(s, b)
	case spellOp:
		one := schema.NewBuilder(s.inner[0].wire, 1)
		c.read(&s.inner[0], one)
		if c.damage != nil || one.Validity() != nil {
			b.AppendNull()
			return
		}
		b.Data = schema.AppendText(b.Data, one.Finish(), 0)
		b.EndText()
	}
}

func (c *cursor) readMember(s *step, b *schema.Builder) {
	c.spend(s.weight)
	if s.column < 0 {
		c.skip(s.inner[0].node, 0)
	}
	for i, member := range b.Children {
		if i == s.column {
			c.read(&s.inner[0], member)
		} else {
			member.AppendNull()
		}
	}
	b.EndStruct()
}

func (c *cursor) refuse(s *step, b *schema.Builder, reason error) {
	b.AppendNull()
	if c.setNull {
		c.nulled++
	} else if c.bad == nil {
		c.bad = fmt.Errorf("column %q: %w", s.path, reason)
	}
}

func (c *cursor) skip(n *node, depth int) {
	switch n.kind {
	case nullKind:
		c.spend(1)
	case booleanKind:
		c.take(1)
	case intKind, longKind, enumKind:
		c.long()
	case floatKind:
		c.take(4)
	case doubleKind:
		c.take(8)
	case bytesKind, stringKind:
		c.take(c.long())
	case fixedKind:
		c.spend(1)
		c.take(int64(n.size))
	case unionKind:
		if branch := c.long(); uint64(branch) < uint64(len(n.branches)) {
			c.skipWithin(n.branches[branch], depth)
		} else {
			c.fail(errBranch)
		}
	case recordKind:
		c.spend(1)
		for i := range n.fields {
			c.skipWithin(n.fields[i].typ, depth+1)
		}
	case arrayKind, mapKind:
		for count := c.items(1); count > 0; count = c.items(1) {
			for ; count > 0 && c.damage == nil; count-- {
				c.skipWithin(n.item, depth+1)
			}
		}
	}
}

// maxSkippedDepth is more than a column may have, since a linked list is as deep as it is long.
const maxSkippedDepth = 10_000

func (c *cursor) skipWithin(n *node, depth int) {
	if depth > maxSkippedDepth {
		c.fail(fmt.Errorf("it is nested deeper than the limit of %d levels", maxSkippedDepth))
	}
	if c.damage == nil {
		c.skip(n, depth)
	}
}

var errDigits = errors.New("the decimal has more digits than its type")

// unscaled reads a big-endian number in two's complement.
func unscaled(bytes []byte) (_ decimal128.Num, fits bool) {
	var high, low uint64
	if len(bytes) > 0 && bytes[0] >= 0x80 {
		high, low = math.MaxUint64, math.MaxUint64
	}
	for _, b := range bytes {
		if top := int64(high) >> 55; top != 0 && top != -1 {
			return decimal128.Num{}, false
		}
		high, low = high<<8|low>>56, low<<8|uint64(b)
	}
	return decimal128.New(int64(high), low), true
}
