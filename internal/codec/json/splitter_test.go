package json

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// split shows each unit as line:value, or line!text if it is rejected.
func split(r io.Reader) (string, error) {
	splitter := NewSplitter(r, must.Get(NewDecoder(targetOf("a: int"), Options{})))
	var shown []string
	for {
		block, err := splitter.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(shown, " "), nil
		} else if err != nil {
			return "", err
		}
		decoded := must.Get(block.Decode())
		showRejects := func(before int) {
			for ; len(decoded.Rejects) > 0 && decoded.Rejects[0].Row < before; decoded.Rejects = decoded.Rejects[1:] {
				unit := decoded.Rejects[0].Row
				shown = append(shown, fmt.Sprintf("%d!%s", block.Line(unit), block.Text(unit)))
			}
		}
		for row := range int(decoded.Record.NumRows()) {
			unit := row
			if decoded.Units != nil {
				unit = int(decoded.Units[row])
			}
			showRejects(unit)
			shown = append(shown, fmt.Sprintf("%d:%s", block.Line(unit), schema.AppendText(nil, decoded.Record.Column(0), row)))
		}
		showRejects(1 << 30)
		block.Release()
	}
}

func TestFilesSplitTheSameHoweverTheyArrive(t *testing.T) {
	for file, want := range map[string]string{
		"":                                     "",
		" \n":                                  "",
		"[]":                                   "",
		"{\"a\":1}\r\n\r\n{\"a\":2}":           "1:1 3:2",
		"{\"a\":\n{\"a\":2}\n{\"a\":3}\n":      `1!{"a": 2:2 3:3`,
		"{\"a\":1}\n{\"a\":\"x\r\n{\"a\":3}\n": `1:1 2!{"a":"x 3:3`,
		"// note\n[\n{\"a\":3}]":               `1!// note 3:3`,
		`[null,{"a":2}]`:                       `1!null 1:2`,
		`[[{"a":1}],[{"a":2}]]`:                `1:1 1:2`,
		"[INFO] start\n{\"a\":2}\n":            `1![INFO] start 2:2`,
		`{"a":1}{"a":2} {"a":3}`:               "1:1 1:2 1:3",
		"[{\"a\":1},\n 7,\n {\"x\":\"]\\\"\",\"a\":3}\n]\n":          "1:1 2!7 3:3",
		"[{\"a\":1}]\n[{\"a\":2}]":                                   "1:1 2:2",
		"{\n  \"a\": 1\n}\n{\n  \"a\": 2,\n{\n  \"a\": 3\n}\noops\n": "1:1 4!{\n  \"a\": 2, 6:3 9!oops",
		"[{\"a\":1},\n{\"a\":2}":                                     "line 2: the JSON array has no closing bracket",
		"[{\"a\":1},":                                                "line 1: the JSON array has no closing bracket",
		"[{\"a\":1}\n{\"a\":2}]":                                     "line 2: the JSON array is damaged",
	} {
		for _, r := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
			got, err := split(r)
			if err != nil && (want == "" || !strings.HasPrefix(err.Error(), want)) || err == nil && got != want {
				t.Errorf("%q gave %q, %v; want %q", file, got, err, want)
			}
		}
	}
}

func TestLinesStayTrueAcrossBlocks(t *testing.T) {
	var lines, want []string
	for i := range 3000 {
		padding := 200
		if i == 1500 {
			padding = 5 * lex.BlockSize
		}
		lines = append(lines, fmt.Sprintf(`{"x":"%s","a":%d}`, strings.Repeat("x", padding), i))
		want = append(want, fmt.Sprintf("%d:%d", i+1, i))
	}
	for _, file := range []string{strings.Join(lines, "\n"), "[" + strings.Join(lines, ",\n") + "]"} {
		if got, err := split(strings.NewReader(file)); got != strings.Join(want, " ") {
			t.Errorf("wrong rows or lines, %v", err)
		}
	}
}

func TestAPipeIsNotWaitedFor(t *testing.T) {
	pipe := io.MultiReader(strings.NewReader("{\"a\":1}\n{\"a\""), iotest.ErrReader(io.ErrUnexpectedEOF))
	splitter := NewSplitter(pipe, must.Get(NewDecoder(targetOf("a: int"), Options{})))
	if got := outcome(must.Get(must.Get(splitter.Next()).Decode())); got != `{"a":1}` {
		t.Errorf("got %s", got)
	}
	if _, err := splitter.Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a failed read gave %v", err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAHugeRecordIsRefused(t *testing.T) {
	_, err := split(io.MultiReader(strings.NewReader("{}\n{\"a\":\""), endless{}))
	if !errors.Is(err, lex.ErrTooLarge) || !strings.HasPrefix(err.Error(), "line 2:") {
		t.Errorf("got %v", err)
	}
}

func TestAnArrayFileIsValidJSON(t *testing.T) {
	record := decode(targetOf("a: int"), Options{}, `{"a":1}`, `{"a":2}`).Record
	encoder := must.Get(NewFileEncoder(record.Schema(), Options{}, true))
	header, separator, footer := encoder.Frame()
	file, _ := encoder.AppendRows(header, record)
	file, _ = encoder.AppendRows(append(file, separator...), record.NewSlice(1, 2))
	if got := string(append(file, footer...)); got != "[\n{\"a\":1},\n{\"a\":2},\n{\"a\":2}\n]\n" {
		t.Errorf("wrote %s", got)
	}
}
