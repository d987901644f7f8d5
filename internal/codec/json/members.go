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
		end := endOfValue(object, start)
		next := skipSpace(object, end)
		if end == start || next == len(object) || object[next] != ',' && object[next] != '}' {
			return errNotObject
		}
		if err := visit(object[i+1:keyEnd-1], object[start:end]); err != nil {
			return err
		}
		i = next
		if object[i] == '}' {
			break
		}
	}
	if skipSpace(object, i+1) != len(object) {
		return errNotObject
	}
	return nil
}

// Elements calls visit with each element of a valid array, as written.
func Elements(array []byte, visit func(value []byte)) {
	for i := skipSpace(array, 1); i < len(array) && array[i] != ']'; {
		end := endOfValue(array, i)
		visit(array[i:end])
		i = skipSpace(array, skipSpace(array, end)+1)
	}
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
func endOfValue(data []byte, i int) int {
	switch {
	case i == len(data):
		return i
	case data[i] == '"':
		return endOfString(data, i)
	case data[i] == '{' || data[i] == '[':
		end, _ := endOfNested(data, i, "", false)
		return end
	}
	for i < len(data) && data[i] != ',' && data[i] != '}' && data[i] != ']' && !isSpace(data[i]) {
		i++
	}
	return i
}

// ending is how an object or array ends.
type ending uint8

const (
	closed ending = iota
	open          // the data ends first
	broken        // another record starts first
)

// endOfNested returns the position after the object or array at i, or after those whose brackets are
// around i. With resume, an object that lacks a bracket ends where a line starts the next one.
func endOfNested(data []byte, i int, around string, resume bool) (int, ending) {
	var room [32]byte
	brackets := append(room[:0], around...)
	for i < len(data) {
		switch c := data[i]; c {
		case '"':
			i = endOfString(data, i)
			continue
		case '{', '[':
			if resume && c == '{' && len(brackets) > 0 && data[i-1] == '\n' {
				before := trimSpace(data[:i])
				if !expectsValue(before[len(before)-1], brackets[len(brackets)-1] == '[') {
					return i - 1, broken
				}
			}
			brackets = append(brackets, c)
		case '}', ']':
			brackets = brackets[:len(brackets)-1]
			if len(brackets) == 0 {
				return i + 1, closed
			}
		}
		i++
	}
	return i, open
}

// expectsValue reports whether a value may follow a character inside an array or object.
func expectsValue(last byte, inArray bool) bool {
	return last == ':' || last == '[' || last == ',' && inArray
}

func trimSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[len(data)-1]) {
		data = data[:len(data)-1]
	}
	return data
}
