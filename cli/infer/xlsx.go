package infer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/xlsx"
)

// sheetColumn gathers what the cells of a column show.
type sheetColumn struct {
	values
	// typed says that some cell holds other than text.
	typed bool
	// fault is the first cell with an error.
	fault string
}

// sheetBody is the rows of a sheet. The last is held back, since it may be a total.
type sheetBody struct {
	columns    []sheetColumn // from A on
	rows       int
	last       []xlsx.Cell
	lastNumber int
	totals     int // how many rows before the last start as a total does
}

func (b *sheetBody) add(number int, cells []xlsx.Cell) {
	if b.endsInTotal() {
		b.totals++
	}
	for _, cell := range b.last {
		b.columns = append(b.columns, make([]sheetColumn, max(0, cell.Column+1-len(b.columns)))...)
		c := &b.columns[cell.Column]
		switch cell.Kind {
		case xlsx.Error:
			c.fault = cmp.Or(c.fault, xlsx.CellName(b.lastNumber, cell.Column)+" is a reject: "+string(cell.Text))
		case xlsx.Clock:
			c.allow(0)
		default:
			c.typed = c.typed || cell.Kind != xlsx.Text
			c.add(bytes.TrimSpace(cell.Text), anyKind)
		}
	}
	b.last, b.lastNumber = cells, number
	b.rows++
}

func (b *sheetBody) endsInTotal() bool {
	if len(b.last) == 0 {
		return false
	}
	label := strings.ToLower(strings.Trim(string(b.last[0].Text), " :"))
	return slices.Contains([]string{"total", "totals", "grand total", "sum"}, label)
}

func (c *sheetColumn) typeNode() *yaml.Node {
	name, remark := c.choose(false)
	switch {
	case c.typed && c.possible&isNumber != 0 && c.has(hasFraction) && name != "string" && c.whole <= doubleDigits:
		name, remark = "double", ""
	case !c.typed && name != "string" && c.possible&isTimestamp == 0:
		name, remark = "string", "its cells hold text, though it reads as a "+name
	case !c.typed && c.has(dayFirst|monthFirst|dottedOrder):
		name, remark = "string", "its cells hold text; to read dates, declare one and set date_format, as in dd/MM/yyyy"
	}
	return remarked(name, cmp.Or(c.fault, remark))
}

func (s *starter) xlsx(content io.Reader) (*yaml.Node, error) {
	input, given := s.input, s.given
	if given.SkipRows < 0 || given.SkipFooter < 0 {
		return nil, errors.New("--skip-rows and --skip-footer take a number of rows")
	} else if given.Sheet == xlsx.AllSheets {
		return nil, errors.New("infer looks at one sheet; choose it, and then set sheet: all in the job")
	}
	options := xlsx.Options{Options: given.CSVOptions, Sheet: given.Sheet, Range: given.Range}
	survey, err := xlsx.NewSurvey(content.(*io.SectionReader), options)
	if err != nil {
		return nil, err
	}
	var body sheetBody
	if err := survey.Rows(body.add); err != nil {
		return nil, err
	}
	footer := remarked(strconv.Itoa(given.SkipFooter), "")
	if body.endsInTotal() && body.totals == 0 && body.rows > 2 && given.SkipFooter == 0 {
		footer = remarked("1", fmt.Sprintf("row %d starts with %q", body.lastNumber, body.last[0].Text))
	} else {
		body.add(0, nil)
	}

	set := func(key string, value *yaml.Node) { input.Content = append(input.Content, scalar(key), value) }
	plain := func(value *yaml.Node) *yaml.Node { // a boolean or number, which takes no quotes
		value.Tag = ""
		return value
	}
	sheet := scalar(strings.ReplaceAll(survey.Sheet, "${", "$${"))
	if survey.Sheet == xlsx.AllSheets {
		sheet.Value = "ALL" // in lower case it means every sheet
	}
	if len(survey.Others) > 0 {
		sheet.LineComment = "the others are " + strings.Join(survey.Others, ", ")
	}
	set("sheet", sheet)

	width := max(len(body.columns), len(survey.Names))
	names := append(survey.Names, make([]string, width-len(survey.Names))...)
	body.columns = append(body.columns, make([]sheetColumn, width-len(body.columns))...)
	used := func(i int) bool { return names[i] != "" || body.columns[i].seen || body.columns[i].fault != "" }
	left := 0
	for !used(left) {
		left++
	}
	byName := survey.Names != nil && given.Header != csv.SkipHeader
	for i := left; i < width; i++ {
		byName = byName && (!used(i) || names[i] != "" && slices.Index(names, names[i]) == i)
	}
	_, end, bounded := strings.Cut(given.Range, ":")
	if bounded {
		end = ":" + end
	}
	var title string
	if survey.Titled {
		title = fmt.Sprintf("what stands above row %d is taken for a title", survey.First)
	}
	switch {
	case survey.Names == nil:
		set("range", scalar(xlsx.CellName(survey.First, left)+end))
		set("header", plain(scalar("false")))
	case !byName:
		set("range", remarked(xlsx.CellName(survey.Last, left)+end, title))
		set("header", remarked("skip", "it does not give every column a name of its own"))
	case survey.Titled || given.Range != "" || given.SkipRows > 0:
		set("range", remarked(xlsx.CellName(survey.First, left)+end, title))
	}
	if footer.Value != "0" {
		set("skip_footer", plain(footer))
	}

	columns, taken := mapping(), map[string]bool{}
	for i := left; i < width; i++ {
		if byName && !used(i) {
			continue
		}
		name := names[i]
		for n := i - left + 1; name == "" || taken[name] || name != names[i] && slices.Contains(names, name); n++ {
			name = cmp.Or(names[i], "column") + "_" + strconv.Itoa(n)
		}
		taken[name] = true
		key := scalar(name)
		if name == "<<" { // which YAML would take for a merge
			key.Style = yaml.DoubleQuotedStyle
		}
		columns.Content = append(columns.Content, key, body.columns[i].typeNode())
	}
	return columns, nil
}
