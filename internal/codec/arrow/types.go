package arrow

import (
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Columns returns the types that hold the values of another program's columns exactly.
// A time of day becomes a string, and a map a list of structs.
func Columns(foreign *arrow.Schema) (*arrow.Schema, error) {
	fields, err := ownFields(foreign.Fields())
	if err != nil {
		return nil, fmt.Errorf("%w; declare a schema that leaves it out", err)
	}
	return schema.Of(fields...), nil
}

func ownFields(foreign []arrow.Field) ([]arrow.Field, error) {
	fields := make([]arrow.Field, len(foreign))
	seen := make(map[string]bool, len(foreign))
	for i, field := range foreign {
		t, err := ownType(field.Type)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", field.Name, err)
		}
		if seen[field.Name] {
			return nil, fmt.Errorf("column %q occurs twice", field.Name)
		}
		fields[i], seen[field.Name] = schema.Column(field.Name, t), true
	}
	return fields, nil
}

func ownType(foreign arrow.DataType) (arrow.DataType, error) {
	switch t := foreign.(type) {
	case *arrow.StructType:
		fields, err := ownFields(t.Fields())
		return arrow.StructOf(fields...), err
	case arrow.ListLikeType:
		element, err := ownType(t.Elem())
		if err != nil {
			return nil, err
		}
		return arrow.ListOf(element), nil
	}
	if own := ownScalar(foreign); own != nil {
		return own, nil
	}
	return nil, fmt.Errorf("the type %s is not supported", foreign.Name())
}

// ownScalar returns nil for a type that is nested or has no counterpart.
func ownScalar(foreign arrow.DataType) arrow.DataType {
	if _, ok := foreign.(*uuidType); ok {
		return schema.String
	}
	switch foreign.ID() {
	case arrow.BOOL:
		return schema.Boolean
	case arrow.INT8, arrow.INT16, arrow.INT32, arrow.UINT8, arrow.UINT16:
		return schema.Int
	case arrow.INT64, arrow.UINT32:
		return schema.Long
	case arrow.UINT64:
		return schema.Decimal(20, 0)
	case arrow.FLOAT16, arrow.FLOAT32:
		return schema.Float
	case arrow.FLOAT64:
		return schema.Double
	case arrow.STRING, arrow.LARGE_STRING, arrow.STRING_VIEW, arrow.TIME32, arrow.TIME64, arrow.NULL:
		return schema.String
	case arrow.BINARY, arrow.LARGE_BINARY, arrow.BINARY_VIEW, arrow.FIXED_SIZE_BINARY:
		return schema.Bytes
	case arrow.DATE32, arrow.DATE64:
		return schema.Date
	case arrow.TIMESTAMP:
		switch {
		case schema.IsNTZ(foreign):
			return schema.TimestampNTZ
		case schema.IsNano(foreign):
			return schema.TimestampNano
		}
		return schema.Timestamp
	case arrow.DICTIONARY:
		return ownScalar(foreign.(*arrow.DictionaryType).ValueType)
	case arrow.DECIMAL128:
		if t := foreign.(*arrow.Decimal128Type); 0 <= t.Scale && max(t.Scale, 1) <= t.Precision && t.Precision <= schema.MaxPrecision {
			return t
		}
	}
	return nil
}

func isList(t arrow.DataType) bool {
	_, ok := t.(arrow.ListLikeType)
	return ok
}

func isListView(t arrow.DataType) bool {
	return t.ID() == arrow.LIST_VIEW || t.ID() == arrow.LARGE_LIST_VIEW
}

func readable(t arrow.DataType) bool {
	return t.ID() == arrow.STRUCT || isList(t) || ownScalar(t) != nil
}

// convertible reports whether values of one of our scalar types can mean something in another.
func convertible(from, to arrow.DataType) bool {
	kind := func(t arrow.DataType) arrow.Type {
		switch t.ID() {
		case arrow.INT32, arrow.FLOAT32, arrow.FLOAT64, arrow.DECIMAL128:
			return arrow.INT64
		case arrow.DATE32:
			return arrow.TIMESTAMP
		}
		return t.ID()
	}
	if schema.IsNTZ(to) && from.ID() == arrow.TIMESTAMP {
		return schema.IsNTZ(from)
	}
	_, nested := to.(arrow.NestedType)
	return !nested && (kind(from) == kind(to) || from.ID() == arrow.STRING || to.ID() == arrow.STRING)
}
