package arrow

import (
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// This version of the library knows neither UUIDs nor decimals of 32 and 64 bits. Both are read as
// fixed-size bytes, and the schema that a Reader gives says what those bytes mean.

type uuidType struct{ arrow.FixedSizeBinaryType }

// Positions of fields, and members of the union Type, in Arrow's Schema.fbs.
const (
	fieldTypeTag, fieldType                       = 2, 3
	decimalPrecision, decimalScale, decimalBits   = 0, 1, 2
	tagDecimal, tagFixedSizeBinary, usualDecimals = 7, 15, 128
)

// disguise notes the narrow decimals at and below one field.
type disguise struct {
	decimal  arrow.DataType
	children []disguise
}

// disguiseDecimals rewrites a schema's narrow decimals as fixed-size bytes, whose width stands where a decimal has its
// precision.
func disguiseDecimals(parent *table, fields int) (disguises []disguise) {
	for field := range parent.tables(fields) {
		d := disguise{children: disguiseDecimals(field, fieldChildren)}
		if field.GetByteSlot(slot(fieldTypeTag), 0) == tagDecimal {
			t := field.child(fieldType)
			if bits := t.GetInt32Slot(slot(decimalBits), usualDecimals); bits == 32 || bits == 64 {
				precision, scale := t.GetInt32Slot(slot(decimalPrecision), 0), t.GetInt32Slot(slot(decimalScale), 0)
				d.decimal = schema.Decimal(int(precision), int(scale))
				t.MutateInt32Slot(slot(decimalPrecision), bits/8)
				field.MutateByteSlot(slot(fieldTypeTag), tagFixedSizeBinary)
			}
		}
		disguises = append(disguises, d)
	}
	return disguises
}

// meanings returns the fields with the types that their writer meant.
func meanings(fields []arrow.Field, disguises []disguise) []arrow.Field {
	fields = slices.Clone(fields)
	for i := range min(len(fields), len(disguises)) {
		field, d := &fields[i], disguises[i]
		bytes, isBytes := field.Type.(*arrow.FixedSizeBinaryType)
		extension, _ := field.Metadata.GetValue("ARROW:extension:name")
		switch {
		case d.decimal != nil:
			field.Type = d.decimal
		case isBytes && bytes.ByteWidth == 16 && extension == "arrow.uuid":
			field.Type = &uuidType{*bytes}
		case field.Type.ID() == arrow.STRUCT:
			field.Type = arrow.StructOf(meanings(field.Type.(*arrow.StructType).Fields(), d.children)...)
		case isList(field.Type):
			field.Type = arrow.ListOfField(meanings([]arrow.Field{field.Type.(arrow.ListLikeType).ElemField()}, d.children)[0])
		}
	}
	return fields
}

// meaningCopier returns nil for bytes that are to stay bytes.
func meaningCopier(from *array.FixedSizeBinary, meaning, to arrow.DataType) copier {
	var text []byte
	switch meaning := meaning.(type) {
	case *uuidType:
		if to.ID() == arrow.BINARY {
			return nil
		}
		return func(to *schema.Builder, row int) error {
			text = AppendUUID(text[:0], from.Value(row))
			return to.AppendParsed(text, nil)
		}
	case *arrow.Decimal128Type:
		return func(to *schema.Builder, row int) error {
			stored := from.Value(row)
			digits := int64(int32(binary.LittleEndian.Uint32(stored)))
			if len(stored) == 8 {
				digits = int64At(stored, 0)
			}
			text = schema.AppendDecimal(text[:0], decimal128.FromI64(digits), int(meaning.Scale))
			return to.AppendParsed(text, nil)
		}
	}
	return nil
}

// AppendUUID appends 16 bytes as 00010203-0405-0607-0809-0a0b0c0d0e0f.
func AppendUUID[T ~[]byte](dst []byte, id T) []byte {
	for _, part := range [...]T{id[:4], id[4:6], id[6:8], id[8:10]} {
		dst = append(hex.AppendEncode(dst, part), '-')
	}
	return hex.AppendEncode(dst, id[10:])
}
