package infer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// A CSV file is read to its end, since a footer or one leading zero may stand anywhere. Its top shows the delimiter,
// title and header (table), and its rows the types and the footer (body). Then the job's own reader tries the result.

// heldBytes is how much of a file is kept in memory. Of a pipe, which cannot be opened again, no more is read.
const heldBytes = 64 << 20

// csvFile can be read several times.
type csvFile struct {
	start []byte
	// reopen is nil if start is all that can be read.
	reopen func(read func(io.Reader) error) error
}

func (f *csvFile) read(read func(io.Reader) error) error {
	if f.reopen == nil {
		return read(bytes.NewReader(f.start))
	}
	return f.reopen(read)
}

// csvJob is how a job reads a CSV file.
type csvJob struct {
	options csv.Options
	remarks map[string]string // by setting
	columns *yaml.Node
	// mayLackQuotes says that the delimiter is one that programs write without quoting, and few cells look quoted.
	mayLackQuotes bool
}

// csv takes the settings that are given as they are, and finds the others.
func (s *starter) csv(content io.Reader) (*yaml.Node, error) {
	start, err := io.ReadAll(io.LimitReader(content, heldBytes))
	if err != nil {
		return nil, err
	}
	f := &csvFile{start: start}
	if info, err := os.Stat(s.path); len(start) == heldBytes && err == nil && info.Mode().IsRegular() {
		f.reopen = s.reopen
	} else if len(start) == heldBytes {
		f.start = start[:bytes.LastIndexByte(start, '\n')+1]
		s.job.HeadComment = strings.Replace(advice, "every row", "the start of the stream", 1)
	}
	job, err := f.guessQuoting(s.given.CSVOptions)
	if err != nil {
		return nil, err
	}
	s.input.Content = append(s.input.Content, job.settings()...)
	return job.columns, nil
}

// guessQuoting tries other quotes and escapes if the usual ones fail.
func (f *csvFile) guessQuoting(options csv.Options) (*csvJob, error) {
	if first, _, _ := bytes.Cut(f.start, []byte{'\n'}); bytes.Count(first, []byte{0})*4 > len(first) {
		return nil, errors.New("it is not UTF-8 text; name its character set, as in --encoding utf-16le")
	}
	if options.SkipRows < 0 || options.SkipFooter < 0 || options.ShortRows != "" && options.ShortRows != csv.Pad {
		return nil, errors.New("--skip-rows and --skip-footer take a number of lines, and --short-rows takes pad")
	}
	if options.Delimiter == "tab" || options.Delimiter == `\t` {
		options.Delimiter = "\t"
	}
	job, err := f.guess(options)
	if !errors.As(err, new(quoteError)) || options.Quote+options.Escape != "" {
		return job, err
	}
	for _, other := range [][2]string{{"", `\`}, {csv.QuoteNone, ""}, {csv.QuoteNone, `\`}} {
		options.Quote, options.Escape = other[0], other[1]
		if job, otherErr := f.guess(options); otherErr == nil && (options.Quote == "" || job.mayLackQuotes) {
			return job, nil
		}
	}
	return nil, err
}

// guess finds the settings other than quote and escape.
func (f *csvFile) guess(given csv.Options) (*csvJob, error) {
	t, err := findTable(f.start, given)
	if err != nil {
		return nil, err
	}
	// A line with a fault in its quotes passes for a title only above a clear header.
	i := slices.IndexFunc(t.lines[:t.start+1], func(l line) bool { return l.fault != nil })
	if i >= 0 && (t.header == nil || t.assumed || i == t.start) {
		return nil, quoteError{fmt.Errorf("line %d: %w", t.lines[i].number, t.lines[i].fault)}
	}
	if t.doubt != nil {
		return nil, quoteError{t.doubt}
	}
	job := &csvJob{options: t.options, remarks: map[string]string{}}
	job.options.SkipFooter = given.SkipFooter
	if t.start > 0 {
		job.options.SkipRows = t.lines[t.start].number - 1
		job.remarks["skip_rows"] = describe(t.lines[:t.start])
	}
	var b *body
	err = f.read(func(content io.Reader) (err error) {
		b, err = readBody(t, job.options, content)
		return err
	})
	if err != nil {
		return nil, err
	}
	job.mayLackQuotes = t.options.Delimiter != "," && t.options.Delimiter != ";" && b.enclosed*2 <= b.rows
	if len(b.footer) > 0 {
		job.options.SkipFooter, job.remarks["skip_footer"] = b.footerLines(), describe(b.footer)
	}
	job.chooseTypes(b, job.chooseNames(b))
	return job, f.verify(job, b.rows)
}

func describe(lines []line) string {
	if len(lines) == 1 {
		return lines[0].quoted()
	}
	return "from " + lines[0].quoted() + " to " + lines[len(lines)-1].quoted()
}

// chooseNames returns a name for each cell of a row, or nothing for one that has neither a name nor a value.
func (j *csvJob) chooseNames(b *body) []string {
	names := make([]string, b.most)
	j.options.Header = csv.NoHeader
	if b.short > 0 {
		j.options.ShortRows = csv.Pad
	}
	if b.header != nil {
		j.options.Header = cmp.Or(b.options.Header, csv.NamedHeader)
		for i := range b.header.cells {
			names[i] = b.header.cell(i)
		}
		if !namesFindCells(names, b) {
			j.options.Header, j.remarks["header"] = csv.SkipHeader, "it does not give every column a name of its own"
		} else if b.assumed {
			j.remarks["header"] = "every column is text, and the first line reads like names"
		}
	}
	if j.options.Header == csv.NamedHeader {
		return names
	}
	if b.narrowest < b.most {
		j.options.ShortRows = csv.Pad
	}
	taken := map[string]bool{}
	for _, name := range names {
		taken[strings.ToLower(name)] = true
	}
	own := map[string]bool{}
	for i, name := range names {
		base := cmp.Or(name, "column")
		for n := i + 1; name == "" || own[name] || name != names[i] && taken[strings.ToLower(name)]; n++ {
			name = base + "_" + strconv.Itoa(n)
		}
		names[i], own[name] = name, true
	}
	return names
}

// namesFindCells reports whether a reader that goes by the header's names gets every value.
func namesFindCells(names []string, b *body) bool {
	seen := map[string]bool{}
	for i, name := range names {
		if seen[name] || name == "" && !b.cells[i].isEmpty() {
			return false
		}
		seen[name] = name != ""
	}
	return b.most <= b.header.width()+1
}

func (j *csvJob) chooseTypes(b *body, names []string) {
	mark := decimalMark(b.cells, j.options.Delimiter)
	j.options.NullText = nullText(b.cells, mark)
	j.columns = mapping()
	for i, name := range names {
		if name == "" {
			continue
		}
		c := &b.cells[i]
		typeName, remark := c.choose(mark)
		if other := slices.IndexFunc(c.nullWords, func(word string) bool { return word != j.options.NullText }); other >= 0 {
			if typeName != "string" {
				remark = fmt.Sprintf("a %s but for %q, which null_text would make null in every column", typeName, c.nullWords[other])
			} else if !c.point.seen {
				remark = ""
			}
			typeName = "string"
		}
		if typeName != "string" {
			if c.adorned {
				j.options.NumberFormat = csv.Accounting
			}
			if c.marked && (mark == ',' || j.options.Delimiter != "," || !c.proven) {
				j.options.Decimal = string(rune(mark))
			}
		}
		key := scalar(name)
		if name == "<<" { // which YAML would take for a merge
			key.Style = yaml.DoubleQuotedStyle
		}
		j.columns.Content = append(j.columns.Content, key, remarked(typeName, remark))
	}
}

// verify reads the file as the job will. A column with a value that the reader refuses becomes a string.
func (f *csvFile) verify(j *csvJob, rows int) error {
	for {
		var faults []error
		columns := schema.FromYAML(j.columns, func(_ *yaml.Node, err error) { faults = append(faults, err) })
		if faults != nil {
			return errors.Join(faults...)
		}
		var got int
		err := f.read(func(content io.Reader) (err error) {
			got, err = countRows(content, columns, j.options)
			return err
		})
		if err == nil && got != rows {
			return fmt.Errorf("it has %d rows, but a job would read %d; say where they are with --skip-rows and --header", rows, got)
		}
		var refused *lex.ColumnError
		if !errors.As(err, &refused) {
			return err
		}
		typeNode := j.columns.Content[2*columns.FieldIndices(refused.Column)[0]+1]
		if typeNode.Value == "string" {
			return err
		}
		*typeNode = *remarked("string", "not a "+typeNode.Value+", since "+refused.Err.Error())
	}
}

// countRows stops at the first reject.
func countRows(content io.Reader, columns *arrow.Schema, options csv.Options) (rows int, err error) {
	files, err := csv.NewFiles(codec.Target{Schema: columns, Used: new(schema.Used)}, options)
	if err != nil {
		return 0, err
	}
	err = codec.EachBlock(files.Split(content), func(block codec.Block, decoded codec.Decoded) error {
		if len(decoded.Rejects) > 0 {
			return fmt.Errorf("line %d: %w", block.Line(decoded.Rejects[0].Row), decoded.Rejects[0].Err)
		}
		rows += int(decoded.Record.NumRows())
		return nil
	})
	return rows, err
}

// settings returns the keys and values that differ from the defaults, or that have a remark.
func (j *csvJob) settings() (nodes []*yaml.Node) {
	o := j.options
	add := func(key, value string, needed bool) {
		if !needed {
			return
		}
		node := remarked(strings.ReplaceAll(value, "${", "$${"), j.remarks[key])
		if key == "header" || key == "trim" || strings.HasPrefix(key, "skip_") {
			node.Tag = "" // a boolean or number, which takes no quotes
		}
		nodes = append(nodes, scalar(key), node)
	}
	// A header of several names shows the reader a comma.
	add("delimiter", o.Delimiter, o.Delimiter != "," || o.Header != csv.NamedHeader)
	add("quote", o.Quote, o.Quote != "")
	add("escape", o.Escape, o.Escape != "")
	add("trim", "true", o.Trim)
	add("skip_rows", strconv.Itoa(o.SkipRows), o.SkipRows > 0)
	add("header", string(o.Header), o.Header != csv.NamedHeader || j.remarks["header"] != "")
	add("skip_footer", strconv.Itoa(o.SkipFooter), o.SkipFooter > 0)
	add("short_rows", o.ShortRows, o.ShortRows != "")
	add("null_text", o.NullText, o.NullText != "")
	add("decimal", o.Decimal, o.Decimal != "")
	add("number_format", o.NumberFormat, o.NumberFormat != "")
	return nodes
}
