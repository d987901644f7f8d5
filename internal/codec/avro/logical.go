package avro

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// timeOfDay returns the unit of a time, and how it is spelled.
func (n *node) timeOfDay() (unit time.Duration, layout string) {
	if n.logical == "time-millis" {
		return time.Millisecond, "15:04:05.000"
	}
	return time.Microsecond, "15:04:05.000000"
}

// appendLogical reads a logical type that no column type holds, and spells it.
func (c *cursor) appendLogical(dst []byte, n *node) ([]byte, error) {
	switch n.logical {
	case "uuid":
		if id := c.sized(n); id != nil {
			dst = ipc.AppendUUID(dst, id)
		}
		return dst, nil
	case "decimal":
		return appendLongDecimal(dst, c.sized(n), int64(n.scale))
	case "big-decimal":
		inner := cursor{data: c.sized(n)}
		digits, scale := inner.take(inner.long()), inner.long()
		if inner.damage != nil {
			return nil, inner.damage
		}
		return appendLongDecimal(dst, digits, scale)
	}
	unit, layout := n.timeOfDay()
	count := c.long()
	if count < 0 || count >= int64(24*time.Hour/unit) {
		return nil, fmt.Errorf("%d is no time of day as a %s", count, n.logical)
	}
	return time.Unix(0, count*int64(unit)).UTC().AppendFormat(dst, layout), nil
}

func powerOfTen(exponent int64) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(exponent), nil)
}

func appendLongDecimal(dst, stored []byte, scale int64) ([]byte, error) {
	if len(stored) > maxDigits/2 || scale > maxDigits || scale < -maxDigits {
		return nil, errDigits
	}
	n := new(big.Int).SetBytes(stored)
	if len(stored) > 0 && stored[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
	}
	if scale <= 0 {
		return n.Mul(n, powerOfTen(-scale)).Append(dst, 10), nil
	}
	return append(dst, new(big.Rat).SetFrac(n, powerOfTen(scale)).FloatString(int(scale))...), nil
}

// appendFromText encodes what appendLogical spells.
func appendFromText(dst []byte, n *node, text []byte) ([]byte, error) {
	switch n.logical {
	case "uuid":
		id, err := uuid.ParseBytes(text)
		if err != nil {
			return nil, fmt.Errorf("%s is no UUID", schema.Quote(text))
		}
		return append(dst, id[:]...), nil
	case "decimal", "big-decimal":
		return appendDecimalText(dst, n, text)
	}
	unit, _ := n.timeOfDay()
	clock, err := time.Parse(time.TimeOnly, string(text))
	sinceMidnight := clock.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC))
	if err != nil || sinceMidnight%unit != 0 {
		return nil, fmt.Errorf("%s is no time of day that a %s holds, such as 23:59:59.999", schema.Quote(text), n.logical)
	}
	return binary.AppendVarint(dst, int64(sinceMidnight/unit)), nil
}

func appendDecimalText(dst []byte, n *node, text []byte) ([]byte, error) {
	front, fraction, _ := bytes.Cut(text, []byte{'.'})
	scale := len(fraction)
	if n.logical == "decimal" {
		scale, fraction = n.scale, bytes.TrimRight(fraction, "0")
	}
	digits, ok := new(big.Int), len(text) <= 2*maxDigits && len(fraction) <= scale && !bytes.ContainsAny(fraction, "+-")
	if ok {
		_, ok = digits.SetString(string(front)+string(fraction), 10)
	}
	if ok {
		digits.Mul(digits, powerOfTen(int64(scale-len(fraction))))
	}
	if !ok || n.logical == "decimal" && digits.CmpAbs(powerOfTen(int64(n.precision))) >= 0 {
		return nil, fmt.Errorf("%s is no decimal that the field holds", schema.Quote(text))
	}
	stored := make([]byte, digits.BitLen()/8+1)
	if digits.Sign() < 0 {
		digits.Add(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
	}
	digits.FillBytes(stored)
	if n.logical == "decimal" {
		return appendUnscaled(dst, n, stored)
	}
	return appendBytes(dst, binary.AppendVarint(appendBytes(nil, stored), int64(scale))), nil
}

// appendUnscaled takes a big-endian number in two's complement.
func appendUnscaled(dst []byte, n *node, stored []byte) ([]byte, error) {
	sign := byte(int8(stored[0]) >> 7)
	for len(stored) > 1 && stored[0] == sign && stored[1]>>7 == sign&1 {
		stored = stored[1:]
	}
	if n.kind == bytesKind {
		return appendBytes(dst, stored), nil
	}
	if len(stored) > n.size {
		return nil, errDigits
	}
	for range n.size - len(stored) {
		dst = append(dst, sign)
	}
	return append(dst, stored...), nil
}

func appendBytes(dst, value []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(value))), value...)
}

var errDefault = errors.New("its default is not of its type")

func (f field) encodedDefault() ([]byte, error) {
	left := maxColumns
	encoded, ok := appendDefault(nil, f.typ, f.fallback, &left, 0)
	if !ok {
		return nil, fmt.Errorf("the Avro field %s: %w", f.name, errDefault)
	}
	return encoded, nil
}

// appendDefault encodes a default, which is JSON. That of a union is of the first branch that it suits.
func appendDefault(dst []byte, n *node, value any, left *int, depth int) (_ []byte, ok bool) {
	*left--
	if *left < 0 || depth > 3*schema.MaxDepth {
		return nil, false
	}
	switch n.kind {
	case unionKind:
		for i, branch := range n.branches {
			if longer, ok := appendDefault(binary.AppendVarint(dst, int64(i)), branch, value, left, depth+1); ok {
				return longer, true
			}
		}
		return nil, false
	case recordKind:
		given, ok := value.(map[string]any)
		for i := 0; ok && i < len(n.fields); i++ {
			own, isGiven := given[n.fields[i].name]
			if !isGiven {
				own = n.fields[i].fallback
			}
			dst, ok = appendDefault(dst, n.fields[i].typ, own, left, depth+1)
		}
		return dst, ok
	case arrayKind, mapKind:
		items, ok := itemsOf(n, value)
		for i := 0; ok && i < len(items); i++ {
			dst, ok = appendDefault(binary.AppendVarint(dst, 1), n.item, items[i], left, depth+1)
		}
		return append(dst, 0), ok
	}
	return appendScalarDefault(dst, n, value)
}

func itemsOf(n *node, value any) (items []any, ok bool) {
	if n.kind == arrayKind {
		items, ok = value.([]any)
		return items, ok
	}
	entries, ok := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		items = append(items, map[string]any{"key": key, "value": entries[key]})
	}
	return items, ok
}

func appendScalarDefault(dst []byte, n *node, value any) (_ []byte, ok bool) {
	number, _ := value.(json.Number)
	text, isText := value.(string)
	switch n.kind {
	case nullKind:
		return dst, value == nil
	case booleanKind:
		if value == true {
			return append(dst, 1), true
		}
		return append(dst, 0), value == false
	case intKind, longKind:
		whole, err := number.Int64()
		return binary.AppendVarint(dst, whole), err == nil && (n.kind == longKind || whole == int64(int32(whole)))
	case floatKind, doubleKind: // Java takes "NaN" and "Infinity" in quotes
		float, err := strconv.ParseFloat(string(number)+text, 64)
		if n.kind == floatKind {
			return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(float))), err == nil
		}
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(float)), err == nil
	case stringKind:
		return appendBytes(dst, []byte(text)), isText
	case enumKind:
		at := slices.Index(n.symbols, text)
		return binary.AppendVarint(dst, int64(at)), isText && at >= 0
	}
	var raw []byte
	for _, c := range text { // each character stands for a byte
		raw, isText = append(raw, byte(c)), isText && c <= 0xff
	}
	if n.kind == fixedKind {
		return append(dst, raw...), isText && len(raw) == n.size
	}
	return appendBytes(dst, raw), isText
}
