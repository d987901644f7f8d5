package transform

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// projection makes the columns of map, flatten and generate from those of an input.
type projection struct {
	input   *arrow.Schema
	output  *arrow.Schema
	columns []projected // in the order of computing
	layout  []int       // the index in columns of each output column
	used    *schema.Used
	// growing has the indexes of the columns that compute text or lists, and rowBytes
	// by how much those outgrew each row of the last batch. It is 0 before the first.
	growing  []int
	rowBytes atomic.Int64
}

type projected struct {
	field arrow.Field
	value *expr.Expr
	// lateral says that value reads columns computed before it, which follow the input's.
	lateral bool
}

// widened is an input record followed by computed columns, as far as an expression looks at it.
type widened struct {
	arrow.Record
	computed []arrow.Array
}

func (w widened) Column(i int) arrow.Array {
	if inputs := int(w.NumCols()); i >= inputs {
		return w.computed[i-inputs]
	}
	return w.Record.Column(i)
}

// keep adds a column or nested field of the input, and returns its index.
func (r *projection) keep(p *components.Plan, name string, path ...string) int {
	quoted := make([]string, len(path))
	for i, step := range path {
		quoted[i] = expr.QuoteName(step)
	}
	value, err := expr.Compile(strings.Join(quoted, "."), expr.Scope{Schema: r.input})
	if err != nil {
		p.Fault("", "column %q: %w", name, err)
		return -1
	}
	return r.add(name, value, false)
}

func (r *projection) add(name string, value *expr.Expr, lateral bool) int {
	field := schema.Column(name, value.Type())
	if path := value.Path(); len(path) == 1 && !lateral {
		field.Nullable = r.input.Field(r.input.FieldIndices(path[0])[0]).Nullable
	}
	if value.Path() == nil && variesInSize(field.Type) {
		r.growing = append(r.growing, len(r.columns))
	}
	r.columns = append(r.columns, projected{field, value, lateral})
	return len(r.columns) - 1
}

// compute adds a column for each expression and returns their indexes, or nil after a fault.
// As in Spark's SELECT, a name that is not in the input may be that of an earlier entry.
func (r *projection) compute(p *components.Plan, entries components.Map[components.Expr]) (indexes []int) {
	var broken []string
	named := map[string]bool{}
	for _, entry := range entries {
		nameListed(&entry, r.input)
		var unknown *expr.UnknownColumnError
		value, err := expr.Compile(entry.Value.Text, p.Scope(r.input))
		if err != nil {
			if _, isColumn := quoteColumn(&entry.Value, r.input); isColumn {
				value, err = expr.Compile(entry.Value.Text, p.Scope(r.input))
			}
		}
		lateral := errors.As(err, &unknown)
		if lateral {
			value, err = expr.Compile(entry.Value.Text, p.Scope(r.lateralScope()))
		}
		if err == nil {
			err = misreadText(entry.Value)
		}
		if err == nil && named[entry.Key] {
			err = errNameTaken(entry.Key, &entry.Value)
		}
		named[entry.Key] = true
		if err == nil {
			indexes = append(indexes, r.add(entry.Key, value, lateral))
			continue
		}
		if !errors.As(err, &unknown) || !slices.Contains(broken, unknown.Name) {
			entry.Value.Fault(p, err)
		}
		broken = append(broken, entry.Key)
	}
	if broken != nil {
		return nil
	}
	return indexes
}

// misreadText catches text whose quotes YAML has taken, and that is valid SQL with another meaning.
func misreadText(e components.Expr) error {
	if e.Text == "" || e.Text[0] < '0' || e.Text[0] > '9' {
		return nil
	}
	switch {
	case regexp.MustCompile(`^\d{4}-\d\d-\d\d$`).MatchString(e.Text):
		return fmt.Errorf("%s would be a subtraction; for a date write DATE '%[1]s'", e.Text)
	case e.SingleQuoted && regexp.MustCompile(`^0\d+$`).MatchString(e.Text):
		return fmt.Errorf("%s would be a number, and lose its leading zeros", e.Text)
	}
	return nil
}

func (r *projection) lateralScope() *arrow.Schema {
	fields := r.input.Fields()
	inputs := map[string]bool{}
	for _, field := range fields {
		inputs[strings.ToLower(field.Name)] = true
	}
	for _, column := range r.columns {
		field := column.field
		if inputs[strings.ToLower(field.Name)] {
			field.Name = "" // the input's column hides it
		}
		fields = append(fields, field)
	}
	return schema.Of(fields...)
}

// declare makes the main port, with the given columns, unless there was a fault.
func (r *projection) declare(p *components.Plan, layout []int) {
	if p.Failed() {
		return
	}
	fields := make([]arrow.Field, len(layout))
	for i, index := range layout {
		fields[i] = r.columns[index].field
	}
	r.layout, r.output = layout, schema.Of(fields...)
	p.Output(r.output)
}

// prune returns the input columns that are read. Only one that is passed on as it
// is can be left out: one that is computed decides which rows are rejects,
// whether or not it is read.
func (r *projection) prune(used func(port string) *schema.Used) *schema.Used {
	r.used = used(components.MainPort)
	wanted := r.used
	var reads []*schema.Used
	for _, column := range slices.Backward(r.columns) {
		uses := column.value.Uses()
		if path := column.value.Path(); path != nil {
			uses = usedBelow(path, column.field, wanted)
		}
		if column.lateral {
			wanted = wanted.Union(uses)
		}
		reads = append(reads, uses)
	}
	return new(schema.Used).Union(reads...)
}

// usedBelow returns what is read at path, whose value becomes a field of which used tells.
func usedBelow(path []string, field arrow.Field, used *schema.Used) *schema.Used {
	if !used.Has(field.Name) {
		return new(schema.Used)
	}
	inner := used.Field(field.Name)
	nested, ok := field.Type.(*arrow.StructType)
	if inner == nil || !ok {
		return schema.UsePath(path...)
	}
	var reads []*schema.Used
	for _, child := range nested.Fields() {
		reads = append(reads, usedBelow(append(slices.Clip(path), child.Name), child, inner))
	}
	return new(schema.Used).Union(reads...)
}

// seeding makes random functions repeatable.
type seeding struct {
	seed     uint64
	firstRow int64
}

// sampleRows is how many rows are computed on trial, to learn their size.
const sampleRows = 16

// fittingRows returns how many rows one call should compute. If none has been yet, it tries out the sample.
func (r *projection) fittingRows(sample func() components.Batch) int {
	if len(r.growing) == 0 {
		return math.MaxInt32
	}
	if r.rowBytes.Load() == 0 {
		r.project(sample(), nil, new(components.Output))
	}
	return int(components.MaxEmitBytes/r.rowBytes.Load()) + 1
}

// project emits the rows for which every column could be computed, and rejects the others.
func (r *projection) project(batch components.Batch, random *seeding, out *components.Output) {
	var rejects []schema.RowError
	computed := make([]arrow.Array, len(r.columns))
	var record arrow.Record = widened{batch.Record, computed}
	for i, column := range r.columns {
		var failed []schema.RowError
		if random == nil {
			computed[i], failed = column.value.Eval(record)
		} else {
			// A column's seed comes from its name, so that adding another leaves its values as they were.
			seed := random.seed ^ uint64(crc32.ChecksumIEEE([]byte(column.field.Name)))<<32
			computed[i], failed = column.value.EvalSeeded(record, seed, random.firstRow)
		}
		for _, failure := range failed {
			rejects = append(rejects, schema.RowError{Row: failure.Row, Err: fmt.Errorf("%s: %w", column.field.Name, failure.Err)})
		}
	}
	size := 0
	for _, index := range r.growing {
		size += spanBytes(computed[index], 0, batch.Len())
	}
	for _, column := range batch.Record.Columns() {
		size -= spanBytes(column, 0, batch.Len())
	}
	r.rowBytes.Store(int64(1 + max(size, 0)/max(batch.Len(), 1)))
	columns := make([]arrow.Array, len(r.layout))
	for i, index := range r.layout {
		columns[i] = computed[index]
	}
	result := batch.With(array.NewRecord(r.output, columns, int64(batch.Len())))
	if rejects == nil {
		out.Emit(result)
		return
	}
	defer result.Record.Release()
	out.Reject(batch, rejects...)
	emitRows(out, components.MainPort, result, schema.Without(batch.Len(), rejects), r.used)
}
