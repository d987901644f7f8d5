package transform

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Flatten turns the fields of structs into columns.
type Flatten struct {
	Columns []string `yaml:"column" doc:"The struct to flatten, to any depth, or a list of them. By default every struct is. Lists stay as they are."`

	rows projection
}

// Plan implements [components.Component].
func (f *Flatten) Plan(p *components.Plan) {
	f.rows.input = p.Input
	fields := p.Input.Fields()
	chosen := map[int]bool{}
	for _, name := range f.Columns {
		i, err := schema.Find(fields, name)
		if err != nil {
			p.Fault("column", "%w", err)
			continue
		}
		chosen[i] = true
		if fields[i].Type.ID() != arrow.STRUCT {
			p.Fault("column", "%s is of type %s; flatten takes a struct, and explode a list", name, schema.TypeName(fields[i].Type))
		}
	}
	var layout []int
	sources := map[string]string{} // the path behind each column
	var add func(path []string, t arrow.DataType, open bool)
	add = func(path []string, t arrow.DataType, open bool) {
		if nested, ok := t.(*arrow.StructType); ok && open {
			for _, field := range nested.Fields() {
				add(append(slices.Clip(path), field.Name), field.Type, true)
			}
			return
		}
		name, source := strings.Join(path, "_"), strings.Join(path, ".")
		if other, taken := sources[name]; taken {
			p.Fault("column", "%s and %s would both be named %s; rename one with a map first", other, source, name)
		}
		sources[name] = source
		layout = append(layout, f.rows.keep(p, name, path...))
	}
	for i, field := range fields {
		add([]string{field.Name}, field.Type, len(f.Columns) == 0 || chosen[i])
	}
	f.rows.declare(p, layout)
}

// Prune implements [components.Pruner].
func (f *Flatten) Prune(used func(port string) *schema.Used) *schema.Used { return f.rows.prune(used) }

// Apply implements [components.Transform].
func (f *Flatten) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	f.rows.project(batch, nil, out)
	return nil
}
