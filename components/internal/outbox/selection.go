package outbox

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Selection has the settings that choose the columns of a message's body. A component embeds it.
type Selection struct {
	Columns []string `yaml:"columns" doc:"The columns that go into the body, in this order. The default is all of them. Templates can still read the others."`
	Drop    []string `yaml:"drop" doc:"In place of columns: the columns to leave out of the body."`

	kept []int // indexes into the input's columns, or nil for all
	body *arrow.Schema
}

// PlanBody checks the settings, and calls plan while p.Input has only the body's columns.
func (s *Selection) PlanBody(p *components.Plan, plan func()) {
	all := p.Input
	s.choose(p)
	if s.kept != nil {
		fields := make([]arrow.Field, len(s.kept))
		for i, at := range s.kept {
			fields[i] = all.Field(at)
		}
		s.body = schema.Of(fields...)
		p.Input = s.body
	}
	plan()
	p.Input = all
}

func (s *Selection) choose(p *components.Plan) {
	key, names := "columns", s.Columns
	switch {
	case p.Given("columns") && p.Given("drop"):
		p.Fault("drop", "give either columns or drop, not both")
		return
	case p.Given("drop"):
		key, names = "drop", s.Drop
	case !p.Given("columns"):
		return
	}
	var named []int
	for _, name := range names {
		switch at, err := schema.Find(p.Input.Fields(), name); {
		case err != nil:
			p.Fault(key, "%w", err)
			return
		case slices.Contains(named, at):
			p.Fault(key, "column %q is named twice", name)
		default:
			named = append(named, at)
		}
	}
	s.kept = named
	if key == "drop" {
		s.kept = nil
		for at := range p.Input.NumFields() {
			if !slices.Contains(named, at) {
				s.kept = append(s.kept, at)
			}
		}
	}
	if s.kept == nil {
		p.Fault(key, "%s leaves no column for the body", key)
	}
}

// InBody reports whether the body has the input's column with this name.
func (s *Selection) InBody(p *components.Plan, name string) bool {
	return p.Input.HasField(name) && (s.kept == nil || s.body.HasField(name))
}

// BodyUses returns the body's columns, for Prune.
func (s *Selection) BodyUses() *schema.Used {
	if s.kept == nil {
		return nil
	}
	used := new(schema.Used)
	for _, field := range s.body.Fields() {
		used = used.Union(schema.UsePath(field.Name))
	}
	return used
}

// BodyOf returns the body's columns as a record, which the caller releases.
func (s *Selection) BodyOf(record arrow.Record) arrow.Record {
	if s.kept == nil {
		record.Retain()
		return record
	}
	columns := make([]arrow.Array, len(s.kept))
	for i, at := range s.kept {
		columns[i] = record.Column(at)
	}
	return array.NewRecord(s.body, columns, record.NumRows())
}

// PlanEncoder plans an encoder of the body's columns, and returns one that takes the input's. After a fault it may be nil.
func (s *Selection) PlanEncoder(p *components.Plan, plan func(p *components.Plan) components.Encoder) components.Encoder {
	var encoder components.Encoder
	s.PlanBody(p, func() { encoder = plan(p) })
	if encoder == nil || s.kept == nil {
		return encoder
	}
	return bodyEncoder{s, encoder}
}

type bodyEncoder struct {
	selection *Selection
	encoder   components.Encoder
}

func (e bodyEncoder) Encode(record arrow.Record, out *components.Messages) []schema.RowError {
	body := e.selection.BodyOf(record)
	defer body.Release()
	return e.encoder.Encode(body, out)
}
