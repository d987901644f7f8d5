package schema

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
)

// Timestamp, TimestampNTZ and TimestampNano share the ID arrow.TIMESTAMP and are all stored as int64.
// Code that only moves values can treat them alike. Code that gives a value a meaning uses this file.

// The faults of a time that does not fit its column. Each is wrapped by an error that first gives the value.
var (
	ErrNanoseconds = errors.New("is finer than the microseconds that a timestamp holds; " +
		"declare timestamp(9), or let the input drop the last digits with on_nanoseconds: truncate")
	ErrHasZone   = errors.New("has a time zone, which a timestamp_ntz cannot hold; declare a timestamp")
	ErrNanoRange = errors.New("is outside the range of a timestamp(9), 1677-09-21 to 2262-04-11; declare a timestamp")
)

// IsNTZ reports whether t is a date and time without a zone.
func IsNTZ(t arrow.DataType) bool {
	timestamp, ok := t.(*arrow.TimestampType)
	return ok && timestamp.TimeZone == ""
}

// IsNano reports whether t is a timestamp that counts nanoseconds.
func IsNano(t arrow.DataType) bool {
	timestamp, ok := t.(*arrow.TimestampType)
	return ok && timestamp.Unit == arrow.Nanosecond
}

// IsTimestamp reports whether t is the plain Timestamp: an instant in microseconds.
func IsTimestamp(t arrow.DataType) bool {
	timestamp, ok := t.(*arrow.TimestampType)
	return ok && timestamp.Unit == arrow.Microsecond && timestamp.TimeZone != ""
}

// SplitNanos returns the last whole microsecond at or before a time, and the 0 to 999 nanoseconds since.
func SplitNanos(nanos int64) (micros, rest int64) {
	micros, rest = nanos/1000, nanos%1000
	if rest < 0 {
		return micros - 1, rest + 1000
	}
	return micros, rest
}

// JoinNanos undoes SplitNanos, and reports whether the time is in the range of a timestamp(9).
func JoinNanos(micros, rest int64) (nanos int64, ok bool) {
	nanos = micros*1000 + rest
	back, _ := SplitNanos(nanos)
	return nanos, back == micros
}

// ParseTime reads a value for a column of any of the three timestamp types.
func (f *TimeFormat) ParseTime(t arrow.DataType, text []byte) (int64, error) {
	if IsTimestamp(t) {
		return f.Timestamp(text)
	}
	m, err := f.read(text, "timestamp")
	if err != nil {
		return 0, err
	}
	return f.fitMoment(t, m, text)
}

// ParseSplit is ParseTime for a type that counts microseconds, and returns the nanoseconds beyond them too.
func (f *TimeFormat) ParseSplit(t arrow.DataType, text []byte) (micros, nanos int64, err error) {
	m, err := f.read(text, "timestamp")
	if err != nil {
		return 0, 0, err
	}
	nanos, m.nanos = int64(m.nanos), 0
	micros, err = f.fitMoment(t, m, text)
	return micros, nanos, err
}

func (f *TimeFormat) fitMoment(t arrow.DataType, m moment, text []byte) (int64, error) {
	if m.tooFine && !f.DropNanos {
		return 0, badValue(text, "is finer than a nanosecond; an input drops the last digits with on_nanoseconds: truncate")
	}
	value, err := f.fit(t, m.local()-int64(m.offset)*microsPerSecond, int64(m.nanos), m.zoned)
	if err != nil {
		return 0, fmt.Errorf("%s %w", Quote(text), err)
	}
	return value, nil
}

// ConvertTime gives a value of an Arrow timestamp type, with any unit and zone, one of the three timestamp types.
// It follows the rules for text: a time without a zone is in f.Zone, and nothing is dropped unless f allows it.
func (f *TimeFormat) ConvertTime(value int64, from, to arrow.DataType) (int64, error) {
	micros, rest := value, int64(0)
	if IsNano(from) {
		micros, rest = SplitNanos(value)
	} else if factor := int64(from.(*arrow.TimestampType).Unit.Multiplier() / time.Microsecond); factor > 1 {
		micros = value * factor
		if micros/factor != value {
			return 0, errors.New("the time is out of range")
		}
	}
	converted, err := f.fit(to, micros, rest, !IsNTZ(from))
	if err != nil {
		return 0, fmt.Errorf("%q %w", AppendTime(nil, from, value), err)
	}
	return converted, nil
}

// fit makes a value of type t from microseconds and further nanoseconds, which are an instant if zoned.
func (f *TimeFormat) fit(t arrow.DataType, micros, rest int64, zoned bool) (int64, error) {
	switch {
	case IsNTZ(t) && zoned:
		return 0, ErrHasZone
	case !IsNTZ(t) && !zoned:
		micros = FromLocal(micros, f.Zone)
	}
	if IsNano(t) {
		nanos, ok := JoinNanos(micros, rest)
		if !ok {
			return 0, ErrNanoRange
		}
		return nanos, nil
	}
	if rest != 0 && !f.DropNanos {
		return 0, ErrNanoseconds
	}
	return micros, nil
}

// ToTime returns a value of a timestamp type in UTC. For a timestamp_ntz, only the result's date and clock have a meaning.
func ToTime(t arrow.DataType, value int64) time.Time {
	return arrow.Timestamp(value).ToTime(t.(*arrow.TimestampType).Unit)
}

// AppendTime appends a value of a timestamp type in ISO 8601, with as many digits of fraction as are needed.
// An instant is in UTC and ends in Z, which a timestamp_ntz lacks.
func AppendTime(dst []byte, t arrow.DataType, value int64) []byte {
	if t.(*arrow.TimestampType).Unit == arrow.Microsecond {
		dst = AppendTimestamp(dst, value)
	} else {
		dst = ToTime(t, value).AppendFormat(dst, time.RFC3339Nano)
	}
	if IsNTZ(t) {
		return dst[:len(dst)-1]
	}
	return dst
}
