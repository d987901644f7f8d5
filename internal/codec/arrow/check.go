package arrow

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/jobrun/jobrun/schema"
)

// Positions of fields in the tables of Arrow's Message.fbs, Schema.fbs and File.fbs.
const (
	messageType, messageHeader, messageBodyLength = 1, 2, 3
	schemaFields, schemaMetadata                  = 1, 2
	fieldName, fieldChildren, fieldMetadata       = 0, 5, 6
	pairKey, pairValue                            = 0, 1
	dictionaryBatch                               = 1
	batchRows, batchNodes, batchBuffers           = 0, 1, 2
	batchCompression, batchViewBuffers            = 3, 4
	footerBatches                                 = 3
)

// table is a flatbuffers table. Its methods panic on what lies outside its bytes.
type table struct{ flatbuffers.Table }

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func rootTable(data []byte) *table {
	return &table{flatbuffers.Table{Bytes: data[:len(data):len(data)], Pos: flatbuffers.GetUOffsetT(data)}}
}

func (t *table) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(slot(field)))
}

func (t *table) at(pointer flatbuffers.UOffsetT) *table {
	return &table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(pointer)}}
}

// child returns nil for a field that is absent.
func (t *table) child(field int) *table {
	if t.offset(field) == 0 {
		return nil
	}
	return t.at(t.Pos + t.offset(field))
}

// vector returns the bytes of a vector whose elements have the given width, and their number.
func (t *table) vector(field, width int) ([]byte, int) {
	offset := t.offset(field)
	if offset == 0 {
		return nil, 0
	}
	count := t.VectorLen(offset)
	return t.Bytes[t.Vector(offset):][:count*width], count
}

func (t *table) textLength(field int) int {
	_, length := t.vector(field, 1)
	return length
}

func (t *table) tables(field int) iter.Seq[*table] {
	_, count := t.vector(field, 4)
	return func(yield func(*table) bool) {
		for i := range count {
			if !yield(t.at(t.Vector(t.offset(field)) + flatbuffers.UOffsetT(4*i))) {
				return
			}
		}
	}
}

func int64At(data []byte, i int) int64 { return int64(binary.LittleEndian.Uint64(data[8*i:])) }

// checkMessage checks every number by which the library allocates or recurses.
func checkMessage(message *table, body []byte, limit int64) error {
	header := message.child(messageHeader)
	switch ipc.MessageType(message.GetByteSlot(slot(messageType), 0)) {
	case ipc.MessageSchema:
		budget := 16 * len(message.Bytes)
		return checkFields(header, schemaFields, schemaMetadata, 0, &budget)
	case ipc.MessageDictionaryBatch:
		return checkBatch(header.child(dictionaryBatch), body, limit)
	case ipc.MessageRecordBatch:
		return checkBatch(header, body, limit)
	}
	return damaged("a message is of an unknown kind")
}

// checkFields spends a budget of bytes, because tables may point at each other many times over.
func checkFields(parent *table, fields, metadata, depth int, budget *int) error {
	const tableCost = 64
	for pair := range parent.tables(metadata) {
		*budget -= tableCost + pair.textLength(pairKey) + pair.textLength(pairValue)
	}
	for field := range parent.tables(fields) {
		*budget -= tableCost + field.textLength(fieldName)
		if *budget < 0 || depth > schema.MaxDepth {
			break
		}
		if err := checkFields(field, fieldChildren, fieldMetadata, depth+1, budget); err != nil {
			return err
		}
	}
	if *budget < 0 || depth > schema.MaxDepth {
		return damaged("its schema is circular or nested too deep")
	}
	return nil
}

func checkBatch(batch *table, body []byte, limit int64) error {
	buffers, bufferCount := batch.vector(batchBuffers, 16)
	var total int64
	for i := range bufferCount {
		start, size := int64At(buffers, 2*i), int64At(buffers, 2*i+1)
		if start < 0 || size < 0 || size > int64(len(body))-start {
			return damaged("a buffer lies outside its message")
		}
		// A compressed buffer starts with its full size, or -1 if it was left as it is.
		if size > 0 && batch.offset(batchCompression) != 0 && int64At(body[start:], 0) != -1 {
			size = int64At(body[start:], 0)
		}
		if size < 0 || size > limit-total {
			return tooLarge(limit)
		}
		total += size
	}
	// A value takes a bit at least. The surplus is for columns of the null type, which take none.
	mostValues := uint64(8*total + 1<<20)
	nodes, nodeCount := batch.vector(batchNodes, 16)
	fits := uint64(batch.GetInt64Slot(slot(batchRows), 0)) <= mostValues
	for i := range nodeCount {
		values, nulls := uint64(int64At(nodes, 2*i)), uint64(int64At(nodes, 2*i+1))
		fits = fits && values <= mostValues && nulls <= values
	}
	views, viewCount := batch.vector(batchViewBuffers, 8)
	for i := range viewCount {
		fits = fits && uint64(int64At(views, i)) <= uint64(bufferCount)
	}
	if !fits {
		return damaged("a batch claims more values than it holds")
	}
	return nil
}

var errOutside = errors.New("its values lie outside its buffers")

// validate checks that every value of a column can be read. It passes over the
// types that no Converter reads.
func validate(column arrow.Array, rows int) error {
	if column.Len() != rows {
		return errors.New("it has the wrong number of rows")
	}
	if rows == 0 || !readable(column.DataType()) || column.DataType().ID() == arrow.NULL {
		return nil
	}
	if bits := column.NullBitmapBytes(); column.NullN() > 0 {
		start := column.Data().Offset()
		if 8*len(bits) < start+rows || rows-bitutil.CountSetBits(bits, start, rows) != column.NullN() {
			return errors.New("its count of nulls is wrong")
		}
	}
	switch column := column.(type) {
	case *array.Struct:
		var err error
		for i := range column.NumField() {
			err = errors.Join(err, validate(column.Field(i), rows))
		}
		return err
	case *array.FixedSizeList:
		if size := int(column.DataType().(*arrow.FixedSizeListType).Len()); size < 0 || (column.Offset()+rows)*size > column.ListValues().Len() {
			return errOutside
		}
		return validate(column.ListValues(), column.ListValues().Len())
	case *array.ListView:
		return validateListViews(column, column.Offsets(), column.Sizes())
	case *array.LargeListView:
		return validateListViews(column, column.Offsets(), column.Sizes())
	case array.ListLike:
		elements := column.ListValues()
		return errors.Join(validateOffsets(column, elements.Len()), validate(elements, elements.Len()))
	case *array.String, *array.Binary, *array.LargeString, *array.LargeBinary:
		return validateOffsets(column, len(buffer(column, 2)))
	case array.ViewLike:
		return validateViews(column)
	case *array.Dictionary:
		return validateDictionary(column)
	}
	width := column.DataType().(arrow.FixedWidthDataType).BitWidth()
	if width < 0 || 8*len(buffer(column, 1)) < (column.Data().Offset()+rows)*width {
		return errOutside
	}
	return nil
}

func buffer(column arrow.Array, i int) []byte {
	if buffers := column.Data().Buffers(); i < len(buffers) && buffers[i] != nil {
		return buffers[i].Bytes()
	}
	return nil
}

func validateOffsets(column arrow.Array, size int) error {
	if column.DataType().Layout().Buffers[1].ByteWidth == 8 {
		return ascendWithin(arrow.Int64Traits.CastFromBytes(buffer(column, 1)), column.Data(), size)
	}
	return ascendWithin(arrow.Int32Traits.CastFromBytes(buffer(column, 1)), column.Data(), size)
}

func ascendWithin[T int32 | int64](offsets []T, data arrow.ArrayData, size int) error {
	if len(offsets) <= data.Offset()+data.Len() {
		return errOutside
	}
	var last T
	for _, offset := range offsets[data.Offset():][:data.Len()+1] {
		if offset < last {
			return errOutside
		}
		last = offset
	}
	if int(last) > size {
		return errOutside
	}
	return nil
}

func validateListViews[T int32 | int64](column array.ListLike, offsets, sizes []T) error {
	elements, first := column.ListValues(), column.Data().Offset()
	if min(len(offsets), len(sizes)) < first+column.Len() {
		return errOutside
	}
	for row := range column.Len() {
		start, size := int64(offsets[first+row]), int64(sizes[first+row])
		if column.IsValid(row) && (start < 0 || size < 0 || size > int64(elements.Len())-start) {
			return errOutside
		}
	}
	return validate(elements, elements.Len())
}

func validateViews(column array.ViewLike) error {
	if len(buffer(column, 1)) < (column.Data().Offset()+column.Len())*arrow.ViewHeaderSizeBytes {
		return errOutside
	}
	for row := range column.Len() {
		view := column.ValueHeader(row)
		if column.IsNull(row) || view.Len() >= 0 && view.IsInline() {
			continue
		}
		index, start := int(view.BufferIndex()), int(view.BufferOffset())
		if view.Len() < 0 || index < 0 || start < 0 || start+view.Len() > len(buffer(column, 2+index)) {
			return errOutside
		}
	}
	return nil
}

func validateDictionary(column *array.Dictionary) error {
	values := column.Dictionary()
	if err := errors.Join(validate(column.Indices(), column.Len()), validate(values, values.Len())); err != nil {
		return err
	}
	for row := range column.Len() {
		if column.IsValid(row) && uint(column.GetValueIndex(row)) >= uint(values.Len()) {
			return errOutside
		}
	}
	return nil
}
