package eftl

import (
	"bytes"
	"cmp"
	"math"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

var payloadSchema = schema.Of(schema.Column("payload", schema.String))

// payloadDecoder gives each message as plain JSON, for an input without a schema.
type payloadDecoder struct {
	// checker has no columns, so it only rejects what is malformed.
	checker components.Decoder
}

func newPayloadDecoder() (components.Decoder, error) {
	checker, err := json.NewDecoder(components.Target{Schema: schema.Of()}, wire.Body)
	return payloadDecoder{checker}, err
}

func (d payloadDecoder) Decode(messages [][]byte) components.Decoded {
	checked := d.checker.Decode(messages)
	checked.Record.Release()
	rows := codec.NewRowSet(components.Target{Schema: payloadSchema}, len(messages), nil)
	payload, size := rows.Columns[0], 0
	for _, message := range messages {
		size += len(message)
	}
	payload.Data = make([]byte, 0, size)
	return rows.Decode(len(messages), func(unit int) (_ int, err error) {
		if len(checked.Rejects) > 0 && checked.Rejects[0].Row == unit {
			err, checked.Rejects = checked.Rejects[0].Err, checked.Rejects[1:]
		}
		if err := cmp.Or(err, schema.CheckUTF8(messages[unit])); err != nil {
			return 0, err
		}
		payload.Data = appendPlain(payload.Data, messages[unit])
		payload.EndText()
		return 1, nil
	})
}

// appendPlain copies a valid message without the wrappers of eFTL's types,
// and without white space, so that it fits on one line.
func appendPlain(dst, message []byte) []byte {
	for i := 0; i < len(message); i++ {
		switch c := message[i]; {
		case c == '"':
			start := i
			for i++; message[i] != '"'; i++ {
				if message[i] == '\\' {
					i++
				}
			}
			dst = append(dst, message[start:i+1]...)
		case c == '{' && i > 0:
			var length int
			dst, length = appendUnwrapped(dst, message[i:])
			if length > 0 {
				i += length - 1
			} else {
				dst = append(dst, c)
			}
		case c > ' ':
			dst = append(dst, c)
		}
	}
	return dst
}

// appendUnwrapped adds the double, date or opaque value with which text starts, and returns its length there, or zero.
func appendUnwrapped(dst, text []byte) ([]byte, int) {
	if !bytes.HasPrefix(bytes.TrimLeft(text[1:], " \t\r\n"), []byte(`"_`)) {
		return dst, 0
	}
	// No wrapped value holds a brace.
	object := text[:bytes.IndexAny(text[1:], "{}")+2]
	var name, value []byte
	members := 0
	err := json.Members(object, func(k, v []byte) error {
		name, value, members = k, v, members+1
		return nil
	})
	if err != nil || members != 1 {
		return dst, 0
	}
	switch string(name) {
	case "_d_":
		if number, err := schema.ParseDouble(value); err == nil && schema.IsFinite(number) {
			return schema.AppendDouble(dst, number, 64), len(object)
		}
		return append(dst, value...), len(object)
	case "_o_":
		return append(dst, value...), len(object)
	case "_m_":
		if millis, err := schema.ParseLong(value); err == nil && millis > math.MinInt64/1000 && millis < math.MaxInt64/1000 {
			return append(schema.AppendTimestamp(append(dst, '"'), millis*1000), '"'), len(object)
		}
	}
	return dst, 0
}
