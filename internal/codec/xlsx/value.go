package xlsx

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/schema"
)

// numberFormat is what a cell's style says about the meaning of its number.
type numberFormat struct {
	kind Kind // Number, Date or Clock
	// digits is the length to which zeros fill a whole number, as in a postal code.
	digits uint8
	// elapsed says that the hours of a Clock go on past 24.
	elapsed bool
}

// builtInFormat follows ECMA-376 part 1, 18.8.30, with the formats for East Asia and Thailand.
func builtInFormat(id string) numberFormat {
	switch n, _ := strconv.Atoi(id); {
	case n == 46 || n == 79:
		return numberFormat{kind: Clock, elapsed: true}
	case 18 <= n && n <= 21, n == 32, n == 33, n == 45, n == 47, n == 75, n == 76, n == 78, n == 80:
		return numberFormat{kind: Clock}
	case 14 <= n && n <= 22, 27 <= n && n <= 36, 50 <= n && n <= 58, 71 <= n && n <= 81:
		return numberFormat{kind: Date}
	}
	return numberFormat{}
}

// literals finds what a format's code shows as it is, and its colours, conditions and locales.
var literals = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm`) })

func formatOfCode(code string) numberFormat {
	if len(code) > 1 && len(code) < 64 && strings.Trim(code, "0") == "" {
		return numberFormat{digits: uint8(len(code))}
	}
	var elapsed bool
	code = literals().ReplaceAllStringFunc(strings.ToLower(code), func(literal string) string {
		elapsed = elapsed || len(literal) > 2 && literal[0] == '[' && strings.Trim(literal, "[]hms") == ""
		return ""
	})
	code, _, _ = strings.Cut(code, ";")
	switch {
	case elapsed:
		return numberFormat{kind: Clock, elapsed: true}
	case strings.Contains(code, "#") || strings.Contains(code, "0") && !strings.Contains(code, "s.0"): // as in 0.00 USD
		return numberFormat{}
	case strings.ContainsAny(code, "dy"):
		return numberFormat{kind: Date}
	case strings.ContainsAny(code, "hs"):
		return numberFormat{kind: Clock}
	case strings.Contains(code, "m"):
		return numberFormat{kind: Date}
	}
	return numberFormat{}
}

const (
	millisPerDay = 24 * 60 * 60 * 1000
	microsPerDay = 1000 * millisPerDay
	// These are the serial numbers of 1970-01-01 in the two date systems.
	unixFrom1900, unixFrom1904 = 25569, 24107
	// Excel counts a 29 February 1900, which never was.
	leapDay1900 = 60
	lastDay     = 2932896 // 9999-12-31, since 1970
)

// appendShown appends a number with the 15 digits that Excel shows. The further ones that it stores are the noise
// of binary arithmetic. A whole number that is stored in full is no such noise, and stays as it is.
func appendShown(dst, stored []byte) ([]byte, error) {
	marks, digits := 0, bytes.TrimPrefix(stored, []byte{'-'})
	for _, c := range digits {
		if c == '.' {
			marks++
		} else if c-'0' > 9 {
			marks += 2
		}
	}
	if len(digits) > 0 && (marks == 0 || marks == 1 && len(digits) <= mostDigits+1 && digits[len(digits)-1] > '0') {
		return append(dst, stored...), nil
	}
	number, err := schema.ParseDouble(stored)
	if err != nil {
		return dst, err
	}
	var scratch [32]byte
	number, err = schema.ParseDouble(strconv.AppendFloat(scratch[:0], number, 'e', mostDigits-1, 64))
	return strconv.AppendFloat(dst, number, 'f', -1, 64), err
}

// millis returns a serial number to the millisecond, which is the finest that Excel shows.
func millis(stored []byte) (int64, error) {
	days, err := schema.ParseDouble(stored)
	if err == nil && !(math.Abs(days) < lastDay+unixFrom1900+1) {
		err = fmt.Errorf("%s is formatted as a date or time, but is out of their range", stored)
	}
	return int64(math.Round(days * millisPerDay)), err
}

var errNoDay = errors.New("the cell is formatted as a date, but has no day")

// micros returns the date and time of a cell as a timestamp_ntz.
func (b *book) micros(stored []byte) (int64, error) {
	ms, err := millis(stored)
	switch {
	case err != nil:
		return 0, err
	case b.from1904:
		return (ms - unixFrom1904*millisPerDay) * 1000, nil
	case 0 <= ms && ms < millisPerDay:
		return 0, errNoDay
	case ms < 0 || ms/millisPerDay == leapDay1900:
		return 0, fmt.Errorf("%s is formatted as a date, but is none in Excel's calendar", stored)
	case ms < leapDay1900*millisPerDay:
		ms += millisPerDay
	}
	return (ms - unixFrom1900*millisPerDay) * 1000, nil
}

func appendClock(dst, stored []byte) ([]byte, error) {
	ms, err := millis(stored)
	if ms < 0 {
		dst, ms = append(dst, '-'), -ms
	}
	hours := ms / 3_600_000
	if hours < 10 {
		dst = append(dst, '0')
	}
	dst = strconv.AppendInt(dst, hours, 10)
	for _, n := range [...]int64{ms / 60_000 % 60, ms / 1000 % 60} {
		dst = append(dst, ':', byte('0'+n/10), byte('0'+n%10))
	}
	if ms%1000 != 0 {
		dst = append(dst, '.', byte('0'+ms/100%10), byte('0'+ms/10%10), byte('0'+ms%10))
	}
	return dst, err
}

var errUncalculated = errors.New("the formula has no stored result; open the workbook in a spreadsheet program and save it")

// appendText appends a cell's value as jobrun spells it, and returns the kind that it turns out to have.
func (b *book) appendText(dst []byte, c *cell) (_ []byte, kind Kind, err error) {
	switch c.kind {
	case Number:
		if wholeNumber(c.value) >= 0 {
			for range int(c.format.digits) - len(c.value) {
				dst = append(dst, '0')
			}
		}
		dst, err = appendShown(dst, c.value)
		return dst, Number, err
	case Boolean:
		value, err := schema.ParseBoolean(c.value)
		return strconv.AppendBool(dst, value), Boolean, err
	case Date, Clock:
		micros, err := b.micros(c.value)
		days, _ := schema.ParseDouble(c.value)
		switch {
		case errors.Is(err, errNoDay) || c.kind == Clock && (c.format.elapsed || days < leapDay1900+1):
			dst, err = appendClock(dst, c.value)
			return dst, Clock, err
		case micros%microsPerDay == 0:
			return schema.AppendDate(dst, int32(micros/microsPerDay)), Date, err
		}
		return schema.AppendTime(dst, schema.TimestampNTZ, micros), Date, err
	case isoDate:
		if bytes.IndexByte(c.value, '-') < 0 {
			return append(dst, c.value...), Clock, nil
		}
		return append(dst, bytes.TrimSuffix(bytes.TrimSuffix(c.value, []byte("Z")), []byte("T00:00:00"))...), Date, nil
	case uncalculated:
		return dst, Error, errUncalculated
	}
	return append(dst, c.value...), c.kind, nil
}
