package postgres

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
}

// joinLoad gives the outputs to one database one transaction, even if each spells its connection out.
func (o *Output) joinLoad(all []*components.Plan) {
	if o.stream {
		return
	}
	load := new(sharedLoad)
	for _, plan := range all {
		if other, ok := plan.Component.(*Output); ok && other.load != nil && other.Connection.sameDatabase(o.Connection) {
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
		switch user := other.Component.(type) {
		case *Input:
			if user.Connection != o.Connection {
				continue
			}
			if slices.Contains(p.Sources, other.Name) {
				feeders++
			} else {
				others = 1
			}
		case *Output:
			if user.Connection == o.Connection && !user.stream {
				loads = 1
			}
		}
	}
	need := 1 + others
	if o.stream {
		need = 1 + loads + feeders
	}
	if size := o.Connection.Pool.MaxTotal; size > 0 && size < need {
		p.Fault("connection", "this and the other users of its connection need %d sessions at once; raise pool.max_total", need)
	}
}

// checkLookups refuses a job that adds to a table and looks rows up in it, since the lookup would not find the new ones.
// A lookup on the way to this output is plainly meant to see the table as it was, and so is one of a table that is replaced.
func (o *Output) checkLookups(p *components.Plan, all []*components.Plan) {
	if o.Mode == "replace" {
		return
	}
	for _, reader := range all {
		in, ok := reader.Component.(*Input)
		if !ok || !in.Connection.sameDatabase(o.Connection) || !slices.ContainsFunc(syntax.Tables(in.query), o.tableName.MayMean) {
			continue
		}
		for _, user := range all {
			if slices.Contains(linkedSources(user.Component), reader.Name) && !p.Ancestors()[user] {
				p.Fault("table", "%s looks rows up in this table through %s, which reads it before this run's rows are committed, "+
					"so the new ones would not be found; load the table in an earlier job, or feed this output from behind %[1]s "+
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
	for field, value := range settings.Fields() {
		if kind := field.Tag.Get("link"); kind != "table" && kind != "peer" {
			continue
		}
		if link, ok := value.Interface().(components.Link); ok && link.Reload == 0 {
			sources = append(sources, link.Sources...)
		}
	}
	return sources
}
