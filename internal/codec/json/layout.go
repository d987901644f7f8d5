package json

import (
	"bytes"
	standard "encoding/json"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/lex"
)

// layout is how a file's records are told apart. Its start decides. Every layout reads any valid
// JSON; they differ in speed, and in how much text a syntax error takes with it.
type layout uint8

const (
	undecided layout = iota
	// byLines cuts blocks at line ends without looking at each record. A syntax error costs its line.
	byLines
	// byBrackets matches the brackets of each record. A syntax error costs the record.
	byBrackets
	// byEnvelopes is byBrackets that also steps into the array under the envelope's key.
	byEnvelopes
)

// layoutOf tells a record that spans lines from a first line that is merely bad.
func layoutOf(data []byte, ended bool, envelope string) layout {
	data = data[skipSpace(data, 0):]
	line, rest, whole := bytes.Cut(data, []byte{'\n'})
	// A few lines of comment may come first. They become rejects.
	for junk := 0; whole && junk < 10 && data[0] != '{' && data[0] != '['; junk++ {
		data = rest[skipSpace(rest, 0):]
		line, rest, whole = bytes.Cut(data, []byte{'\n'})
	}
	if len(data) > 0 && data[0] == '[' {
		// Anything else on the line would be no array of rows, as in "[INFO] start".
		i := skipSpace(data, 1)
		if i < len(data) && strings.IndexByte("{[]", data[i]) >= 0 || bytes.HasPrefix(data[i:], []byte("null")) ||
			i >= len(line) && (whole || ended) {
			return byBrackets
		}
	}
	if len(data) > 0 && data[0] == '{' {
		return layoutOfObject(data, ended, envelope)
	}
	return decidedIf(whole || ended, byLines)
}

func layoutOfObject(data []byte, ended bool, envelope string) layout {
	line, rest, whole := bytes.Cut(data, []byte{'\n'})
	end, how := endOfNested(data, 0, "", true)
	isLine := how == closed && end <= len(line)
	// Envelopes that are lines of a longer file stay lines, so that a broken one is only a reject.
	isSole := how == closed && ended && skipSpace(data, end) == len(data)
	if (isSole || !isLine) && how != broken && envelope != "" && startOfRows(data, envelope) > 0 {
		return decidedIf(how == closed || ended || len(data) >= lex.BlockSize/2, byEnvelopes)
	}
	if isLine {
		if i := skipSpace(line, end); i < len(line) && line[i] == '{' {
			return byBrackets
		}
		return decidedIf(whole || ended, byLines)
	}
	switch {
	case how == closed:
		return byBrackets
	case how == open && !ended:
		return undecided
	}
	second, _, whole := bytes.Cut(bytes.TrimLeft(rest, "\r\n"), []byte{'\n'})
	if continues(trimSpace(second)) {
		return decidedIf(whole || ended, byBrackets)
	}
	return decidedIf(whole || ended, byLines)
}

func decidedIf(sure bool, l layout) layout {
	if sure {
		return l
	}
	return undecided
}

// continues reports whether a line looks like the middle of an object.
func continues(line []byte) bool {
	if i := skipSpace(line, 0); i < len(line) {
		return strings.IndexByte(`",}]`, line[i]) >= 0 || i > 0 || line[len(line)-1] == ',' || len(line) == 1
	}
	return false
}

// endOfLines returns how many bytes of whole lines can be cut from data without parting a record.
// It matches brackets only from the last line that must start a record, which mostly is the last line.
func endOfLines(data []byte) int {
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	i := len(data)
	for i > 0 {
		i = bytes.LastIndexByte(data[:i-1], '\n') + 1
		if mustStartRecord(data, i) {
			break
		}
	}
	for {
		start := skipSpace(data, i)
		if start == len(data) {
			return start
		}
		if data[start] != '{' && data[start] != '[' {
			i = start + bytes.IndexByte(data[start:], '\n')
			continue
		}
		end, how := endOfNested(data, start, "", true)
		if how == open {
			return start
		}
		i = end
	}
}

// mustStartRecord reports whether a line opens an object that, in valid JSON, cannot lie inside another value.
func mustStartRecord(data []byte, line int) bool {
	for data[line] == ' ' || data[line] == '\t' {
		line++
	}
	if data[line] != '{' {
		return false
	}
	before := trimSpace(data[:line])
	return len(before) == 0 || !expectsValue(before[len(before)-1], true)
}

// startOfRows returns the position after the bracket of the array that the object
// at the start of data has under the key, or 0. The object need not be whole.
func startOfRows(data []byte, envelope string) int {
	members := standard.NewDecoder(bytes.NewReader(data))
	if _, err := members.Token(); err != nil {
		return 0
	}
	for members.More() {
		if key, _ := members.Token(); key == envelope {
			if value, _ := members.Token(); value == standard.Delim('[') {
				return int(members.InputOffset())
			}
			break
		}
		if members.Decode(new(standard.RawMessage)) != nil {
			break
		}
	}
	return 0
}
