package keyed

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// Limits of a batch that is made from state.
const (
	batchRows  = 4096
	batchBytes = 1 << 20
)

// Decode turns encoded rows into columns, which share no memory with them. It uses up the slice.
func Decode(fields []arrow.Field, rows [][]byte) []arrow.Array {
	columns := make([]arrow.Array, len(fields))
	for i, field := range fields {
		builder := schema.NewBuilder(field.Type, len(rows))
		decodeInto(builder, rows)
		columns[i] = builder.Finish()
	}
	return columns
}

// Buffer collects encoded rows in batches of a good size.
type Buffer struct{ batches []bufferBatch }

type bufferBatch struct {
	data []byte
	ends []int
}

// Add copies a row, which has the columns of front followed by those of back.
func (b *Buffer) Add(front, back []byte) {
	if n := len(b.batches); n == 0 || len(b.batches[n-1].ends) == batchRows || len(b.batches[n-1].data) >= batchBytes {
		b.batches = append(b.batches, bufferBatch{})
	}
	last := &b.batches[len(b.batches)-1]
	last.data = append(append(last.data, front...), back...)
	last.ends = append(last.ends, len(last.data))
}

// Batches gives the rows in order.
func (b *Buffer) Batches(yield func(rows [][]byte) bool) {
	for _, batch := range b.batches {
		rows, start := make([][]byte, len(batch.ends)), 0
		for i, end := range batch.ends {
			rows[i], start = batch.data[start:end], end
		}
		if !yield(rows) {
			return
		}
	}
}

// decodeInto moves the first value of each row into b.
func decodeInto(b *schema.Builder, rows [][]byte) {
	kind := b.Type.ID()
	if kind == arrow.STRING || kind == arrow.BINARY {
		decodeTexts(b, rows)
		return
	}
	for i, row := range rows {
		if row[0] == markNull {
			b.AppendNull()
			rows[i] = rows[i][1:]
			continue
		}
		size := 9
		var n int64
		switch kind {
		case arrow.BOOL:
			n, size = readWhole(row)
			b.Bools = append(b.Bools, n != 0)
		case arrow.INT32, arrow.DATE32:
			n, size = readWhole(row)
			b.Int32s = append(b.Int32s, int32(n))
		case arrow.INT64, arrow.TIMESTAMP:
			n, size = readWhole(row)
			b.Int64s = append(b.Int64s, n)
		case arrow.FLOAT32:
			b.Float32s = append(b.Float32s, float32(readFloat(row)))
		case arrow.FLOAT64:
			b.Float64s = append(b.Float64s, readFloat(row))
		case arrow.DECIMAL128:
			var value decimal128.Num
			value, size = readDecimal(row)
			b.Decimals = append(b.Decimals, value)
		default:
			decodeNested(b, rows[i:i+1])
			size = 1
		}
		rows[i] = rows[i][size:]
	}
}

// decodeNested reads one list or struct, up to its closing 0.
func decodeNested(b *schema.Builder, row [][]byte) {
	row[0] = row[0][1:]
	if b.Type.ID() == arrow.STRUCT {
		for _, field := range b.Children {
			decodeInto(field, row)
		}
		b.EndStruct()
		return
	}
	for row[0][0] == markValue {
		row[0] = row[0][1:]
		decodeInto(b.Children[0], row)
	}
	b.EndList()
}

func readWhole(row []byte) (n int64, size int) {
	size = int(row[0]) - markZero
	n = int64(size >> 63)
	size ^= size >> 63
	if cap(row) > 8 {
		return n<<(8*uint(size)) | int64(binary.BigEndian.Uint64(row[1:9])>>(64-8*uint(size))), 1 + size
	}
	for _, b := range row[1 : 1+size] {
		n = n<<8 | int64(b)
	}
	return n, 1 + size
}

func readFloat(row []byte) float64 {
	return floatOfRank(int64(binary.BigEndian.Uint64(row[1:]) ^ 1<<63))
}

func readDecimal(row []byte) (value decimal128.Num, size int) {
	if row[0] == markWideNegative || row[0] == markWidePositive {
		return decimal128.New(int64(binary.BigEndian.Uint64(row[1:])), binary.BigEndian.Uint64(row[9:])), 17
	}
	n, size := readWhole(row)
	return decimal128.FromI64(n), size
}

// decodeTexts measures the texts before it copies them, so that it allocates once.
func decodeTexts(b *schema.Builder, rows [][]byte) {
	first, start := len(b.Offsets)-1, len(b.Data)
	end := start
	for _, row := range rows {
		if row[0] == markNull {
			b.AppendNull()
			continue
		}
		end += bytes.IndexByte(row, 0) - 1
		b.Offsets = append(b.Offsets, int32(end))
	}
	data, offsets := slices.Grow(b.Data, end-start+slack)[:end+slack], b.Offsets[first:]
	for i, row := range rows {
		size := int(offsets[i+1] - offsets[i])
		if size <= slack && cap(row) > slack {
			block := [slack]byte(row[1 : 1+slack])
			*(*[slack]byte)(data[offsets[i]:]) = block
		} else {
			copy(data[offsets[i]:], row[1:1+size])
		}
		// The marker is 1 where a closing 0 follows, and 0 for a null.
		rows[i] = rows[i][1+size+int(row[0]):]
	}
	if bytes.IndexByte(data[start:end], escape) >= 0 {
		end = unescape(data, offsets)
	}
	b.Data = data[:end]
}

// unescape rewrites texts and their offsets in place, and returns their new end.
func unescape(data []byte, offsets []int32) int {
	from, to := offsets[0], offsets[0]
	for i := 1; i < len(offsets); i++ {
		for ; from < offsets[i]; from, to = from+1, to+1 {
			data[to] = data[from]
			if data[to] == escape {
				from++
				data[to] = data[from] - 1
			}
		}
		offsets[i] = to
	}
	return int(to)
}
