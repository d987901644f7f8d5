package json

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

var errNotObject = errors.New("invalid JSON: not one whole object")

// Members calls visit with each member of an object: its key without the quotes
// and its value, both as written. It finds the end of a value only by matching
// brackets and quotes, so whoever reads the value must check it.
func Members(object []byte, visit func(key, value []byte) error) error {
	i := skipSpace(object, 0)
	if i == len(object) || object[i] != '{' {
		return errNotObject
	}
	for first := true; ; first = false {
		i = skipSpace(object, i+1)
		if first && i < len(object) && object[i] == '}' {
			break
		}
		if i == len(object) || object[i] != '"' {
			return errNotObject
		}
		keyEnd := endOfString(object, i)
		colon := skipSpace(object, keyEnd)
		if colon == len(object) || object[colon] != ':' || keyEnd == i+1 || object[keyEnd-1] != '"' {
			return errNotObject
		}
		start := skipSpace(object, colon+1)
		end := endOfValue(object, start, false)
		next := skipSpace(object, end)
		if end == start || next == len(object) || object[next] != ',' && object[next] != '}' {
			return errNotObject
		}
		if err := visit(object[i+1:keyEnd-1], object[start:end]); err != nil {
			return err
		}
		if i = next; object[i] == '}' {
			break
		}
	}
	if skipSpace(object, i+1) != len(object) {
		return errNotObject
	}
	return nil
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

func skipSpace(data []byte, i int) int {
	for i < len(data) && isSpace(data[i]) {
		i++
	}
	return i
}

// endOfString returns the position after the string at i. One without a closing quote ends with its line.
func endOfString(data []byte, i int) int {
	for i++; i < len(data); i++ {
		for ; i+8 < len(data); i += 8 {
			if marks := stops(binary.LittleEndian.Uint64(data[i:])); marks != 0 {
				i += bits.TrailingZeros64(marks) >> 3
				break
			}
		}
		switch data[i] {
		case '"':
			return i + 1
		case '\n':
			return i
		case '\\':
			if i+1 < len(data) && data[i+1] != '\n' {
				i++
			}
		}
	}
	return len(data)
}

// endOfValue returns the position after the value at i, or len(data) if it may go on.
// With resume, an object that lacks a bracket ends where a line starts the next one.
func endOfValue(data []byte, i int, resume bool) int {
	switch {
	case i == len(data):
		return i
	case data[i] == '"':
		return endOfString(data, i)
	case data[i] != '{' && data[i] != '[':
		for i < len(data) && data[i] != ',' && data[i] != '}' && data[i] != ']' && !isSpace(data[i]) {
			i++
		}
		return i
	}
	for depth := 0; i < len(data); {
		switch data[i] {
		case '"':
			i = endOfString(data, i)
			continue
		case '{', '[':
			if resume && depth > 0 && data[i-1] == '\n' && startsRecord(data, i) {
				return i - 1
			}
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return i + 1
			}
		}
		i++
	}
	return i
}

// startsRecord reports whether the brace at i cannot continue the text before it.
func startsRecord(data []byte, i int) bool {
	before := trimSpace(data[:i])
	last := before[len(before)-1]
	if last == ',' {
		before = trimSpace(before[:len(before)-1])
		return data[i] == '{' && before[len(before)-1] != '}'
	}
	return data[i] == '{' && last != '[' && last != ':'
}

func trimSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[len(data)-1]) {
		data = data[:len(data)-1]
	}
	return data
}
