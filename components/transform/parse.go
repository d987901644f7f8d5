package transform

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Parse turns text or bytes in one column into columns.
type Parse struct {
	Column        string            `yaml:"column" required:"true" doc:"The string or bytes column to parse. It may hold several rows, as a JSON array does."`
	Format        components.Format `yaml:"format" doc:"The format of the column's values."`
	Schema        *arrow.Schema     `yaml:"schema" doc:"The columns to make, or the name of an entry under schemas."`
	OnMismatch    string            `yaml:"on_mismatch" enum:"reject,set_null" default:"reject" doc:"What a value of the wrong type does."`
	OnNanoseconds string            `yaml:"on_nanoseconds" enum:"reject,truncate" default:"reject" doc:"What a time finer than a microsecond does: truncate drops its last digits."`
	Keep          []string          `yaml:"keep" doc:"The input columns to pass on, before the new ones. By default, all but the parsed one."`

	column int
	kept   kept
	output *arrow.Schema
	// isRejectData says that the column is spelled as the data of a reject.
	isRejectData bool
	// nullIsBad says that a null cannot give a row of nulls.
	nullIsBad  bool
	target     components.Target
	newDecoder func(components.Target) (components.Decoder, error)
	decoder    components.Decoder
}

// kept is the input columns that parse or serialize passes on.
type kept []int

// planKept returns the named columns if the job says which, and else those that are not consumed.
func planKept(p *components.Plan, names []string, consumed []int) kept {
	var k kept
	if names == nil && !p.Given("keep") {
		for i := range p.Input.NumFields() {
			if !slices.Contains(consumed, i) {
				k = append(k, i)
			}
		}
	}
	return append(k, findColumns(p, "keep", names)...)
}

func findColumns(p *components.Plan, key string, names []string) (columns []int) {
	for _, name := range names {
		if i, err := schema.Find(p.Input.Fields(), name); err != nil {
			p.Fault(key, "%w", err)
		} else if slices.Contains(columns, i) {
			p.Fault(key, "column %q is listed twice", name)
		} else {
			columns = append(columns, i)
		}
	}
	return columns
}

func pickAll[T any](all []T, indices []int) []T {
	picked := make([]T, len(indices))
	for i, index := range indices {
		picked[i] = all[index]
	}
	return picked
}

// output declares the kept columns followed by the added ones.
func (k kept) output(p *components.Plan, key string, added ...arrow.Field) *arrow.Schema {
	fields := pickAll(p.Input.Fields(), k)
	for _, field := range added {
		if slices.Contains(schema.Names(fields[:len(k)]), field.Name) {
			p.Fault(key, "the input has a column %q too; rename one, or list the input columns to pass on under keep", field.Name)
		}
	}
	output := schema.Of(append(fields, added...)...)
	p.Output(output)
	return output
}

// emit sends the added columns after the kept ones of the given rows. Nil rows means all.
func (k kept) emit(out *components.Output, batch components.Batch, rows []int32, output *arrow.Schema, added ...arrow.Array) {
	columns, count := pickAll(batch.Record.Columns(), k), batch.Len()
	if rows != nil {
		for i, column := range columns {
			columns[i] = schema.Take(column, rows)
		}
		count = len(rows)
	}
	out.Emit(batch.Derive(array.NewRecord(output, append(columns, added...), int64(count)), rows))
}

// Plan implements [components.Component].
func (t *Parse) Plan(p *components.Plan) {
	in := components.Input{Schema: t.Schema, OnMismatch: t.OnMismatch, OnNanoseconds: t.OnNanoseconds}
	t.newDecoder = t.Format.PlanDecoder(p, &in)
	found := findColumns(p, "column", []string{t.Column})
	if in.Schema == nil {
		p.Fault("", "schema is required: list the columns to make, as in schema: {id: long, name: string}")
	}
	if p.Failed() {
		return
	}
	t.column, t.target = found[0], in.Target(p)
	field := p.Input.Field(t.column)
	if id := field.Type.ID(); id != arrow.STRING && id != arrow.BINARY {
		p.Fault("column", "%s is of type %s, and parse takes a string or bytes", field.Name, schema.TypeName(field.Type))
	}
	var err error
	t.decoder, err = t.newDecoder(t.target)
	if err != nil {
		p.Fault("schema", "%w", err)
	}
	t.isRejectData = field.Name == "data" && field.Type.ID() == arrow.STRING
	t.nullIsBad = slices.ContainsFunc(in.Schema.Fields(), func(f arrow.Field) bool { return !f.Nullable })
	t.kept = planKept(p, t.Keep, found)
	t.output = t.kept.output(p, "schema", in.Schema.Fields()...)
	t.Column = field.Name
}

// Prune implements [components.Pruner].
func (t *Parse) Prune(used func(port string) *schema.Used) *schema.Used {
	t.target.Used = used(components.MainPort)
	if pruned, err := t.newDecoder(t.target); err == nil {
		t.decoder = pruned
	}
	return t.target.Used.Union(schema.UsePath(t.Column))
}

// Apply implements [components.Transform].
func (t *Parse) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	column := batch.Record.Column(t.column)
	texts := schema.TextsOf(column)
	messages, sources := make([][]byte, 0, batch.Len()), make([]int32, 0, batch.Len())
	var nulls []int32
	var rejects []schema.RowError
	for row := range batch.Len() {
		switch {
		case column.IsValid(row):
			messages, sources = append(messages, t.unwrap(texts.At(row))), append(sources, int32(row))
		case t.nullIsBad:
			rejects = append(rejects, schema.RowError{Row: row, Err: fmt.Errorf("column %q is null, so there is nothing to parse", t.Column)})
		default:
			nulls = append(nulls, int32(row))
		}
	}
	decoded := t.decoder.Decode(messages)
	defer decoded.Record.Release()
	for _, reject := range decoded.Rejects {
		rejects = append(rejects, schema.RowError{Row: int(sources[reject.Row]), Err: fmt.Errorf("parsing %s: %w", t.Column, reject.Err)})
	}
	out.Reject(batch, rejects...)
	out.Nulled += decoded.Nulled

	parsed, rows := decoded.Record, sources[:0:0]
	for row := range int(parsed.NumRows()) {
		rows = append(rows, sources[components.Batch{Units: decoded.Units}.Unit(row)])
	}
	if nulls != nil {
		var order []int32
		rows, order = mergeNulls(rows, nulls)
		parsed = schema.TakeRecord(parsed, order, t.target.Used)
	}
	if len(rows) > 0 {
		t.kept.emit(out, batch, rows, t.output, parsed.Columns()...)
	}
	return nil
}

func (t *Parse) unwrap(text []byte) []byte {
	if encoded, ok := bytes.CutPrefix(text, []byte("base64:")); ok && t.isRejectData {
		if data, err := base64.StdEncoding.AppendDecode(nil, encoded); err == nil {
			return data
		}
	}
	return text
}

// mergeNulls merges two ascending lists of input rows, and gives for each its index in parsed, or -1.
func mergeNulls(parsed, nulls []int32) (rows, order []int32) {
	for next := 0; next < len(parsed) || len(nulls) > 0; {
		if len(nulls) > 0 && (next == len(parsed) || nulls[0] < parsed[next]) {
			rows, order, nulls = append(rows, nulls[0]), append(order, -1), nulls[1:]
		} else {
			rows, order, next = append(rows, parsed[next]), append(order, int32(next)), next+1
		}
	}
	return rows, order
}
