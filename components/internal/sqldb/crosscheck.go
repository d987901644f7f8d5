package sqldb

import (
	"reflect"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// CrossCheck implements [components.CrossChecker].
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	o.joinLoad(all)
	o.checkPool(p, all)
	o.checkLookups(p, all)
	for _, other := range all {
		if in := inputOf(other); in != nil && in.db.Identity() == o.db.Identity() {
			o.isRead = true
			o.destination.IsReadLater = o.destination.IsReadLater || !slices.Contains(p.Sources, other.Name)
		}
		twin := outputOf(other)
		if o.Mode == Recreate && twin != nil && twin != o && twin.db.Identity() == o.db.Identity() && twin.Table == o.Table {
			p.Fault("mode", "recreate would drop the rows that %s writes to the same table; use replace", other.Name)
		}
	}
}

// inputOf returns nil for any component but the planned input of a database.
func inputOf(p *components.Plan) *Input {
	if c, ok := p.Component.(interface{ asInput() *Input }); ok && c.asInput().db != nil {
		return c.asInput()
	}
	return nil
}

// outputOf returns nil for any component but the planned output of a database.
func outputOf(p *components.Plan) *Output {
	if c, ok := p.Component.(interface{ asOutput() *Output }); ok && c.asOutput().db != nil {
		return c.asOutput()
	}
	return nil
}

// joinLoad gives the outputs to one database one transaction, even if each spells its connection out.
func (o *Output) joinLoad(all []*components.Plan) {
	if o.destination.Stream {
		return
	}
	load := new(sharedLoad)
	for _, plan := range all {
		if other := outputOf(plan); other != nil && other.load != nil && other.db.Identity() == o.db.Identity() {
			load = other.load
		}
	}
	o.load, load.outputs = load, append(load.outputs, o)
}

// checkPool refuses a pool so small that the users of a connection would wait for each other for ever.
func (o *Output) checkPool(p *components.Plan, all []*components.Plan) {
	// This counts the sessions that may be kept while the output needs one, or for a load needs others to end.
	loads, feeders, others := 0, 0, 0
	for _, other := range all {
		in, out := inputOf(other), outputOf(other)
		switch {
		case out != nil && out.db.Connection() == o.db.Connection() && !out.destination.Stream:
			loads = 1
		case in == nil || in.db.Connection() != o.db.Connection():
		case slices.Contains(p.Sources, other.Name):
			feeders++
		default:
			others = 1
		}
	}
	need := 1 + others
	if o.destination.Stream {
		need = 1 + loads + feeders
	}
	if size := o.db.Connection().Settings().Pool.MaxTotal; size > 0 && size < need {
		p.Fault("connection", "this and the other users of its connection need %d sessions at once; raise pool.max_total", need)
	}
}

// checkLookups refuses a job that adds to a table and looks rows up in it, since the lookup would not find the new ones.
// A lookup on the way to this output is plainly meant to see the table as it was, and so is one of a table that is replaced,
// or that gets no new rows.
func (o *Output) checkLookups(p *components.Plan, all []*components.Plan) {
	if o.Mode == Replace || o.Mode == Recreate || o.Mode == Update || o.Mode == Delete {
		return
	}
	for _, reader := range all {
		in, d := inputOf(reader), &o.destination
		if in == nil || in.db.Identity() != o.db.Identity() || !slices.ContainsFunc(d.syntax.Tables(in.query), d.Name.MayMean) {
			continue
		}
		for _, user := range all {
			if slices.Contains(linkedSources(user.Component), reader.Name) && !p.Ancestors()[user] {
				p.Fault("table", "%s looks rows up in this table through %s, which reads it before this run's rows are committed, "+
					"so the new ones would not be found; load the table in an earlier subjob, or feed this output from behind %[1]s "+
					"if that is meant to see only the earlier rows", user.Name, reader.Name)
			}
		}
	}
}

// linkedSources names the sources behind the other side of a lookup or join, unless that is read again and again.
func linkedSources(component components.Component) (sources []string) {
	settings := reflect.Indirect(reflect.ValueOf(component))
	if settings.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range reflect.VisibleFields(settings.Type()) {
		if kind := field.Tag.Get("link"); kind != "table" && kind != "peer" {
			continue
		}
		if link, ok := settings.FieldByIndex(field.Index).Interface().(components.Link); ok && link.Reload == 0 {
			sources = append(sources, link.Sources...)
		}
	}
	return sources
}
