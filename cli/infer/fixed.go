package infer

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/fixed"
)

// fixed cuts the lines at the given widths, or else where all lines have a space, and goes on as for CSV.
func (s *starter) fixed(content io.Reader) (*yaml.Node, error) {
	given := s.given
	options := fixed.Options{Options: given.CSVOptions, Widths: given.Widths}
	text, err := io.ReadAll(io.LimitReader(content, heldBytes))
	if err != nil {
		return nil, err
	}
	if len(text) == heldBytes {
		text = text[:bytes.LastIndexByte(text, '\n')+1]
		s.job.HeadComment = strings.Replace(advice, "every row", "the start of the file", 1)
	}
	var short bool
	if len(options.Widths) == 0 {
		options.Widths, short = findWidths(text, given.SkipRows, given.SkipFooter)
	}
	if len(options.Widths) < 2 && len(given.Widths) == 0 {
		return nil, errors.New("no spaces run down between its columns; give their widths, as in --widths 4,10,6, " +
			"or leave out a title with --skip-rows")
	}
	cells, err := fixed.AsCSV(text, options)
	if err != nil {
		return nil, err
	}
	given.Delimiter, given.Quote = options.CSV().Delimiter, options.CSV().Quote
	found, err := (&csvFile{start: cells}).guessQuoting(given.CSVOptions)
	if err != nil {
		return nil, err
	}
	if len(found.columns.Content) != 2*len(options.Widths) {
		return nil, errors.New("a column has neither a name nor a value; add its width to that of the one before it")
	}

	widths := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, width := range options.Widths {
		widths.Content = append(widths.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.Itoa(width)})
	}
	if len(given.Widths) == 0 {
		widths.LineComment = "guessed from where all lines have a space; columns that touch are taken for one"
	}
	format := mapping("type", "fixed", "encoding", given.Encoding, "members", given.Members)
	format.Content = append(format.Content, scalar("widths"), widths)
	if short {
		found.options.ShortRows = csv.Pad
	}
	if found.options.Header == csv.NamedHeader { // which is no default here, and a remark has it written
		found.remarks["header"] = cmp.Or(found.remarks["header"], "the first line names the columns")
	}
	for pair := range slices.Chunk(found.settings(), 2) {
		if key := pair[0].Value; key != "delimiter" && key != "quote" && key != "trim" {
			format.Content = append(format.Content, pair...)
		}
	}
	s.input.Content = append(s.input.Content[:4], scalar("format"), format)
	return found.columns, nil
}

// findWidths starts a column wherever some line has text after a position at which none has.
// Short says that the lines differ in length.
func findWidths(text []byte, skipRows, skipFooter int) (widths []int, short bool) {
	lines := slices.Collect(bytes.Lines(text))
	lines = lines[min(max(skipRows, 0), len(lines)):]
	lines = slices.DeleteFunc(lines, func(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 })
	var filled []bool
	for i, line := range lines[:len(lines)-min(max(skipFooter, 0), len(lines))] {
		characters := bytes.Runes(bytes.TrimRight(line, "\r\n"))
		short = short || i > 0 && len(characters) != len(filled)
		filled = append(filled, make([]bool, max(0, len(characters)-len(filled)))...)
		for at, c := range characters {
			filled[at] = filled[at] || c != ' '
		}
	}
	start, first := 0, slices.Index(filled, true)
	for at := first + 1; first >= 0 && at < len(filled); at++ {
		if filled[at] && !filled[at-1] {
			widths, start = append(widths, at-start), at
		}
	}
	return append(widths, len(filled)-start), short
}
