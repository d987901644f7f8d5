package keyed

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// This file converts stored values whose type has been widened, and stored rows whose columns have changed.

// widening is a change of type. The zero value is none.
type widening struct{ from, to arrow.DataType }

// digitsOf returns the digits that an exact number has before and after its point.
func digitsOf(t arrow.DataType) (whole, fraction int32, isExact bool) {
	switch t := t.(type) {
	case *arrow.Int32Type:
		return 10, 0, true
	case *arrow.Int64Type:
		return 19, 0, true
	case *arrow.Decimal128Type:
		return t.Precision - t.Scale, t.Scale, true
	}
	return 0, 0, false
}

// isExact reports whether every value of the old type is one of the new.
func (w widening) isExact() bool {
	whole, fraction, isNumber := digitsOf(w.from)
	switch to := w.to.(type) {
	case *arrow.Int64Type:
		return w.from.ID() == arrow.INT32
	case *arrow.Float64Type:
		return w.from.ID() == arrow.INT32 || w.from.ID() == arrow.FLOAT32
	case *arrow.Decimal128Type:
		return isNumber && to.Scale >= fraction && to.Precision-to.Scale >= whole
	case *arrow.ListType:
		from, isList := w.from.(*arrow.ListType)
		return isList && widening{from.Elem(), to.Elem()}.isExact() && !widening{from.Elem(), to.Elem()}.recodes()
	}
	return false
}

// recodes reports whether the new type is kept in another form than the old.
func (w widening) recodes() bool {
	if w.from == nil {
		return false
	}
	_, oldScale, _ := digitsOf(w.from)
	_, newScale, _ := digitsOf(w.to)
	return oldScale != newScale || arrow.IsInteger(w.from.ID()) != arrow.IsInteger(w.to.ID())
}

// appendValue converts one encoded value.
func (w widening) appendValue(dst, value []byte) []byte {
	if !w.recodes() || value[0] == markNull {
		return append(dst, value...)
	}
	n, _ := readDecimal(value)
	if w.to.ID() == arrow.FLOAT64 {
		return binary.BigEndian.AppendUint64(append(dst, markValue), uint64(floatRank(float64(int64(n.LowBits()))))^1<<63)
	}
	var encoded [17]byte
	return append(dst, encoded[:putDecimal(encoded[:], n.Mul(w.factor()))]...)
}

func (w widening) factor() decimal128.Num {
	_, oldScale, _ := digitsOf(w.from)
	_, newScale, _ := digitsOf(w.to)
	return decimal128.GetScaleMultiplier(int(newScale - oldScale))
}

// Widen converts a column to a type that has all the values of its own, and returns nil for any other.
func Widen(column arrow.Array, to arrow.DataType) arrow.Array {
	change := widening{column.DataType(), to}
	if column.NullN() == column.Len() {
		return schema.Nulls(to, column.Len())
	} else if !change.isExact() {
		return nil
	}
	encoded := EncodeRows([]arrow.Array{column}, column.Len())
	defer encoded.Release()
	values := make([][]byte, column.Len())
	for row := range values {
		values[row] = change.appendValue(nil, encoded.At(row))
	}
	return Decode([]arrow.Field{schema.Column("", to)}, values)[0]
}

// reshaping turns encoded rows into those of other columns.
type reshaping struct {
	stored []arrow.DataType
	// sources has the stored column for each present one, or -1.
	sources []int
	changes []widening
}

// reshape returns nil if the rows need no change. Places has the place of each stored term among the present ones.
func (m *Migration) reshape(stored, present []Term, places []int) *reshaping {
	r, changed := &reshaping{}, len(stored) != len(present)
	for i, term := range present {
		source, change := slices.Index(places, i), widening{}
		if source >= 0 {
			change, _ = m.widen(term, stored[source].Type, term.Type)
		}
		r.sources, r.changes = append(r.sources, source), append(r.changes, change)
		changed = changed || source != i || change.recodes()
	}
	if !changed {
		return nil
	}
	for _, term := range stored {
		r.stored = append(r.stored, typeNamed(term.Type))
		if typeNamed(term.Type) == arrow.Null {
			m.refuse("the type of %s is not known, so the columns beside it cannot change", m.stored.spell(term))
		}
	}
	return r
}

// apply leaves an empty row as it is, which stands for a partner that a row does not have.
func (r *reshaping) apply(row []byte) []byte {
	if r == nil || len(row) == 0 && len(r.stored) > 0 {
		return row
	}
	values, rest := make([][]byte, len(r.stored)), [][]byte{row}
	for i, t := range r.stored {
		before := rest[0]
		decodeInto(schema.NewBuilder(t, 1), rest)
		values[i] = before[:len(before)-len(rest[0])]
	}
	reshaped := make([]byte, 0, len(row)+slack)
	for i, source := range r.sources {
		if source < 0 {
			reshaped = append(reshaped, markNull)
		} else {
			reshaped = r.changes[i].appendValue(reshaped, values[source])
		}
	}
	return reshaped
}

// canRecode reports whether a call's state can follow a type that is kept in another form.
func canRecode(call Call) bool {
	names := []string{"count", "sum", "avg", "stddev", "min", "max", "min_by", "max_by", "first", "last"}
	return !call.Distinct && slices.Contains(names, call.Name)
}

// recode rewrites the state of a call, as docs/state.md describes it, for arguments that have been widened.
func recode(name string, args []widening, d *decoder, e *encoder) {
	if name == "sum" || name == "avg" {
		args[0].recodeSum(d, e)
		return
	}
	row := d.number()
	e.number(row)
	if row == 0 {
		return
	}
	e.flag(d.flag())
	for _, arg := range slices.Backward(args) { // what the row is ranked by comes first
		arg.recodeLane(d, e)
	}
}

func (w widening) recodeSum(d *decoder, e *encoder) {
	words := []int64{d.number(), d.number()}
	if w.from.ID() == arrow.DECIMAL128 {
		words = append(words, d.number())
	}
	sum := big.NewInt(words[len(words)-1])
	for _, word := range slices.Backward(words[:len(words)-1]) {
		sum.Lsh(sum, 64).Add(sum, new(big.Int).SetUint64(uint64(word)))
	}
	if w.to.ID() == arrow.FLOAT64 {
		total, _ := sum.Float64()
		e.word(int64(math.Float64bits(total)))
	} else {
		sum.Mul(sum, w.factor().BigInt())
		for range 3 {
			e.number(int64(new(big.Int).And(sum, new(big.Int).SetUint64(math.MaxUint64)).Uint64()))
			sum.Rsh(sum, 64)
		}
	}
	e.number(d.number())
}

func (w widening) recodeLane(d *decoder, e *encoder) {
	switch {
	case !isNarrow(w.from):
		e.bytes(w.appendValue(nil, d.bytes()))
	case !w.recodes():
		e.word(d.word())
	case w.to.ID() == arrow.FLOAT64:
		e.word(floatRank(float64(d.word())))
	default:
		var whole [9]byte
		e.bytes(w.appendValue(nil, whole[:putWhole(whole[:], d.word())]))
	}
}

// typeNamed undoes [schema.TypeName]. It returns the null type for a name that it cannot read.
func typeNamed(name string) arrow.DataType {
	if element, ok := strings.CutPrefix(name, "list<"); ok {
		return arrow.ListOf(typeNamed(strings.TrimSuffix(element, ">")))
	}
	if strings.HasPrefix(name, "{") {
		var fields []arrow.Field
		for _, field := range describedFields(name) {
			fields = append(fields, schema.Column(field.Setting, typeNamed(field.Type)))
		}
		return arrow.StructOf(fields...)
	}
	t, err := schema.ParseType(name)
	if err != nil {
		return arrow.Null
	}
	return t
}

// describedFields undoes [schema.Describe]. Each term has a field's name as its Setting. A name may contain
// anything, so a field ends only where what follows the name is a type.
func describedFields(described string) (fields []Term) {
	var field string
	for part := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(described, "{"), "}"), ", ") {
		field += part
		if at := typeStart(field); at < 0 {
			field += ", "
		} else {
			fields, field = append(fields, Term{Setting: field[:at-len(": ")], Type: field[at:]}), ""
		}
	}
	return fields
}

// typeStart returns where the type begins in "name: type", or -1 if there is none or it is not complete.
func typeStart(field string) int {
	for at := range len(field) {
		rest, isSeparator := strings.CutPrefix(field[at:], ": ")
		switch {
		case !isSeparator:
		case strings.Count(rest, "{") > strings.Count(rest, "}"):
			return -1
		case rest == "null" || typeNamed(rest) != arrow.Null:
			return at + len(": ")
		}
	}
	return -1
}
