package components

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Template is a setting in which {{EXPR}} is filled in for each row.
type Template struct {
	Text string
	// At is where the text starts in the job file.
	At Position
	// Dir is the folder at which the text starts, if it is a relative path.
	Dir string

	parts []expr.TemplatePart
	// escape is set by [Template.Escape].
	escape func(value []byte, tokens bool) string
	// spellFolder is set by [Template.SpellPartitions].
	spellFolder func(dst, value []byte) []byte
	isFolder    []bool
}

// Compile checks the template against p.Input. Each variable may stand alone in braces, as
// {{part}} does in a path. It reports any fault to p and returns false.
func (t *Template) Compile(p *Plan, variables ...string) bool {
	var err error
	t.parts, err = expr.CompileTemplate(t.Text, p.Scope(p.Input), variables...)
	if err != nil {
		(&Expr{Text: t.Text, At: t.At}).Fault(p, err)
	}
	return err == nil
}

// Fixed reports whether the template gives the same text for every row.
func (t *Template) Fixed() bool {
	return !slices.ContainsFunc(t.parts, func(part expr.TemplatePart) bool { return part.Expr != nil })
}

// Constant reports whether the template gives the same text for every row of a run, as it does with run_time().
func (t *Template) Constant() bool {
	return !slices.ContainsFunc(t.parts, func(part expr.TemplatePart) bool { return part.Expr != nil && !part.Expr.Constant() })
}

// Has reports whether the template holds the variable.
func (t *Template) Has(variable string) bool {
	return slices.ContainsFunc(t.parts, func(part expr.TemplatePart) bool { return part.Variable == variable })
}

// Pattern returns the template with hole in place of each expression and variable.
// The flag says that the value may span several tokens.
func (t *Template) Pattern(hole func(tokens bool) string) string {
	pattern := ""
	for _, part := range t.parts {
		if part.Expr != nil || part.Variable != "" {
			pattern += hole(t.spansTokens(part))
		}
		pattern += part.Literal
	}
	return pattern
}

func (t *Template) spansTokens(part expr.TemplatePart) bool {
	return part.Expr != nil && (part.Tokens || len(t.parts) == 1)
}

// SpellPartitions has spell write each value that stands in a path as name={{EXPR}}/. A null is given to it as no bytes.
func (t *Template) SpellPartitions(spell func(dst, value []byte) []byte) {
	t.spellFolder, t.isFolder = spell, make([]bool, len(t.parts))
	for i := 1; i < len(t.parts)-1; i++ {
		t.isFolder[i] = t.parts[i].Expr != nil && !t.parts[i].Tokens &&
			strings.HasSuffix(t.parts[i-1].Literal, "=") && strings.HasPrefix(t.parts[i+1].Literal, "/")
	}
}

// Escape has each value written as escape spells it, once it has passed the check of Fill.
func (t *Template) Escape(escape func(value []byte, tokens bool) string) { t.escape = escape }

// Uses returns the columns that the template reads.
func (t *Template) Uses() *schema.Used {
	used := new(schema.Used)
	for _, part := range t.parts {
		if part.Expr != nil {
			used = used.Union(part.Expr.Uses())
		}
	}
	return used
}

// NullValueError is the fault of a row for which an expression in a template is null.
type NullValueError struct{ Template string }

func (e NullValueError) Error() string {
	return fmt.Sprintf("a value for %q is null; give it a default with coalesce()", e.Template)
}

// Fill returns the text for each row, and in ascending order the rows that have none.
//
// Check, if not nil, sees each value and refuses one that would change the meaning of
// the text around it. Its flag says that the value may span several tokens: it is the
// whole template, or is written {{tokens(EXPR)}}.
func (t *Template) Fill(record arrow.Record, variables map[string]string, check func(value []byte, tokens bool) error) (schema.Texts, []schema.RowError) {
	rows := int(record.NumRows())
	columns := make([]arrow.Array, len(t.parts))
	evalFaults := map[int]error{}
	for i, part := range t.parts {
		if part.Expr != nil {
			var failed []schema.RowError
			columns[i], failed = part.Expr.Eval(record)
			for _, failure := range failed {
				evalFaults[failure.Row] = failure.Err
			}
		}
	}
	filled := schema.Texts{Offsets: make([]int32, 1, rows+1), Data: make([]byte, 0, rows*len(t.Text))}
	var failed []schema.RowError
	for row := range rows {
		data, err := t.appendRow(filled.Data, columns, row, variables, check)
		if cause := evalFaults[row]; cause != nil {
			err = cause
		}
		if err == nil {
			filled.Data = data
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
		filled.Offsets = append(filled.Offsets, int32(len(filled.Data)))
	}
	return filled, failed
}

func (t *Template) appendRow(dst []byte, columns []arrow.Array, row int, variables map[string]string, check func([]byte, bool) error) ([]byte, error) {
	for i, part := range t.parts {
		switch {
		case part.Variable != "":
			dst = append(dst, variables[part.Variable]...)
		case part.Expr == nil:
			dst = append(dst, part.Literal...)
		case t.isFolder != nil && t.isFolder[i]:
			start := len(dst)
			if !columns[i].IsNull(row) {
				dst = schema.AppendText(dst, columns[i], row)
			}
			end := len(dst)
			dst = t.spellFolder(dst, dst[start:end])
			dst = append(dst[:start], dst[end:]...)
		case columns[i].IsNull(row):
			return nil, NullValueError{t.Text}
		default:
			start := len(dst)
			dst = schema.AppendText(dst, columns[i], row)
			if check != nil {
				if err := check(dst[start:], t.spansTokens(part)); err != nil {
					return nil, fmt.Errorf("filling %q: %w", t.Text, err)
				}
			}
			if t.escape != nil {
				dst = append(dst[:start], t.escape(dst[start:], t.spansTokens(part))...)
			}
		}
	}
	return dst, nil
}
