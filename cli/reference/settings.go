// Package reference describes components from their declarations: as help on a
// terminal, as a page of the manual, and as JSON Schema for editors.
package reference

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// The groups in which types are listed.
const (
	inputs      = "Inputs"
	transforms  = "Transforms"
	outputs     = "Outputs"
	connections = "Connections"
)

var groups = []string{inputs, transforms, outputs, connections}

func groupOf(t components.Type) string {
	if isConnection(reflect.TypeOf(t.New())) {
		return connections
	}
	return map[jobfile.Role]string{
		jobfile.Source: inputs, jobfile.Transform: transforms, jobfile.Step: transforms, jobfile.Sink: outputs,
	}[jobfile.RoleOf(t.New())]
}

func inGroup(types []components.Type, group string) []components.Type {
	members := slices.DeleteFunc(slices.Clone(types), func(t components.Type) bool { return groupOf(t) != group })
	slices.SortFunc(members, func(a, b components.Type) int { return strings.Compare(a.Name, b.Name) })
	return members
}

func isConnection(t reflect.Type) bool { return t.Implements(reflect.TypeFor[components.Connection]()) }

func ownFields(t components.Type) []jobfile.Field {
	return jobfile.Fields(reflect.TypeOf(t.New()).Elem())
}

// allFields returns every key of a type but `type`. A query names its inputs itself, so it has no `from`.
func allFields(t components.Type) []jobfile.Field {
	if _, isQuery := t.New().(jobfile.Querier); isQuery {
		return append(ownFields(t), commonFields(inputs)...)
	}
	return append(ownFields(t), commonFields(groupOf(t))...)
}

// commonFields returns the keys that the loader reads for every type of a group, `type` aside.
func commonFields(group string) []jobfile.Field {
	switch group {
	case connections:
		return nil
	case inputs:
		return jobfile.Fields(reflect.TypeFor[jobfile.Common]())
	}
	return append(jobfile.Fields(reflect.TypeFor[jobfile.Linked]()), commonFields(inputs)...)
}

// namedKinds are the setting types that a user writes as one thing, whatever they are in Go.
var namedKinds = map[reflect.Type]string{
	reflect.TypeFor[time.Duration]():       "duration",
	reflect.TypeFor[arrow.Schema]():        "schema",
	reflect.TypeFor[yaml.Node]():           "mapping",
	reflect.TypeFor[components.Size]():     "size",
	reflect.TypeFor[components.Secret]():   "secret",
	reflect.TypeFor[components.URL]():      "URL",
	reflect.TypeFor[components.Path]():     "path",
	reflect.TypeFor[components.JSON]():     "mapping or JSON",
	reflect.TypeFor[components.Expr]():     "expression",
	reflect.TypeFor[components.Template](): "template",
	reflect.TypeFor[components.Link]():     "link",
}

// value is the form of a setting's value.
type value struct {
	kind string
	// fields are the keys of a mapping with fixed keys, and structure the Go type that declares them.
	fields    []jobfile.Field
	structure reflect.Type
	// element is the form of what a list or an open mapping holds.
	element *value
}

func valueOf(t reflect.Type) value {
	switch {
	case isConnection(t):
		return value{kind: "connection", structure: t}
	case t.Kind() == reflect.Pointer:
		return valueOf(t.Elem())
	case namedKinds[t] != "":
		return value{kind: namedKinds[t]}
	case jobfile.IsMap(t):
		return value{kind: "mapping", element: new(valueOf(t.Elem().Field(1).Type))}
	case t.Kind() == reflect.Slice:
		return value{kind: "list", element: new(valueOf(t.Elem()))}
	case t.Kind() == reflect.Struct && len(jobfile.Fields(t)) > 0:
		return value{kind: "mapping", fields: jobfile.Fields(t), structure: t}
	case t.Kind() == reflect.Bool:
		return value{kind: "boolean"}
	case reflect.Int <= t.Kind() && t.Kind() <= reflect.Uint64:
		return value{kind: "integer"}
	case t.Kind() == reflect.Float64:
		return value{kind: "number"}
	}
	return value{kind: "text"}
}

// describe says in a few words what a setting takes.
func describe(field jobfile.Field) string {
	v := valueOf(field.Type)
	switch {
	case len(field.Enum) > 0:
		return strings.Join(field.Enum, ", ")
	case field.List:
		return "list or mapping of " + v.element.kind + "s"
	case v.kind == "list":
		return v.element.kind + " or list"
	case v.element != nil && v.element.kind != "text":
		return "mapping of " + v.element.kind + "s"
	case field.Unlimited:
		return v.kind + ", or -1 for no limit"
	}
	return v.kind
}
