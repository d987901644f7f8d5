package jobfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// errReported stands for a fault that is reported elsewhere, such as a missing parameter.
var errReported = errors.New("already reported")

// declaredParam is a parameter that has not been read. Each is read when it is first needed, so they may stand in any order.
type declaredParam struct{ key, value *yaml.Node }

// declareParams makes a file's parameters known, unless another file has given them a default.
func (l *loader) declareParams(root *yaml.Node) {
	for key, value := range pairs(lookup(root, "params")) {
		_, isRead := l.job.Params[key.Value]
		if known, ok := l.unread[key.Value]; !isRead && !l.unsetParams[key.Value] && (!ok || isNull(known.value)) {
			l.unread[key.Value] = declaredParam{key, value}
		}
	}
}

func (l *loader) readParams(root *yaml.Node) {
	clear(l.unread) // the includes have decided which default counts
	l.declareParams(root)
	var declared []string
	for key := range pairs(l.section(root, "params")) {
		declared = append(declared, key.Value)
		l.readParam(key.Value)
	}
	for _, name := range slices.Sorted(maps.Keys(l.options.Params)) {
		if !slices.Contains(declared, name) {
			l.fault(root, "--set: %v (a job declares its parameters under params)", schema.Unknown("parameter", name, declared))
		}
	}
}

// readParam gives a declared parameter its value, or leaves it unset with a fault.
func (l *loader) readParam(name string) {
	declared, isUnread := l.unread[name]
	if slices.Contains(l.reading, name) {
		l.fault(l.root, "the parameters form a cycle: %s -> %s", strings.Join(l.reading, " -> "), name)
	}
	if !isUnread {
		return
	}
	delete(l.unread, name)
	l.unsetParams[name], l.reading = true, append(l.reading, name)
	key, value := declared.key, declared.value
	given, isGiven := l.options.Params[name]
	pinned, isPinned := l.options.Subjob.Pinned[name]
	switch {
	case value.Kind == yaml.SequenceNode:
		l.readListParam(key, value)
	case isGiven:
		l.job.Params[name] = components.Param{Text: given, Quoted: isQuoted(value) && !strings.Contains(value.Value, "${")}
	case isPinned:
		l.job.Params[name] = components.Param{Text: pinned}
	case value.Kind == yaml.MappingNode && lookup(value, "expr") != nil && len(value.Content) == 2:
		l.computeParam(key, lookup(value, "expr"))
	case value.Kind == yaml.MappingNode:
		l.fault(key, "parameter %q takes a value, a list, or {expr: EXPRESSION}", name)
	case isNull(value):
		l.fault(key, "parameter %q has no default; give it with --set %s=VALUE", name, name)
	default:
		if text, ok := l.text(&entry{}, value); ok {
			l.defaults[name] = value.Value
			l.job.Params[name] = components.Param{Text: text, Quoted: isQuoted(value) && text == value.Value}
		}
	}
	l.reading = l.reading[:len(l.reading)-1]
	if _, ok := l.job.Params[name]; ok {
		delete(l.unsetParams, name)
	}
}

// paramUse finds ${name} and :name. In an expression it may also find text within quotes.
var paramUse = regexp.MustCompile(`\$\{(\w+)(?:\}|:-)|(?:^|[^:\w']):([A-Za-z_]\w*)`)

func (l *loader) computeParam(key, node *yaml.Node) {
	for _, use := range paramUse.FindAllStringSubmatch(node.Value, -1) {
		l.readParam(use[2])
	}
	e := &entry{name: key, settings: key}
	var value components.Expr
	l.decodeExpr(e, node, &value)
	l.readZone()
	if e.broken {
		return
	}
	p := l.newPlan(e, nil)
	if value.Compile(p, p.Input) {
		column, failed := value.Eval(array.NewRecord(p.Input, nil, 1))
		param, err := ParamOf(column, 0)
		if len(failed) > 0 {
			err = failed[0].Err
		}
		if err != nil {
			value.Fault(p, err)
		} else {
			l.job.Params[key.Value] = param
		}
	}
	l.planFaults(e, p)
}

// ParamOf returns a value as a parameter.
func ParamOf(column arrow.Array, row int) (components.Param, error) {
	if column.IsNull(row) {
		return components.Param{}, errors.New("a parameter cannot be null; give a value for that case with coalesce")
	}
	list, isList := column.(*array.List)
	if !isList {
		text := string(schema.AppendText(nil, column, row))
		// A database's numeric without a precision is read as the widest decimal, whose zeros nobody wrote.
		if decimal, ok := column.DataType().(*arrow.Decimal128Type); ok && decimal.Precision == decimal128.MaxPrecision && decimal.Scale > 0 {
			text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
		}
		return components.Param{Text: text, Quoted: column.DataType().ID() == arrow.STRING}, nil
	}
	var items []components.Param
	for from, to := list.ValueOffsets(row); from < to; from++ {
		item, err := ParamOf(list.ListValues(), int(from))
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	return components.Param{Text: joinList(items), IsList: true, Items: items}, nil
}

// readZone sets the job's zone, once.
func (l *loader) readZone() {
	if l.job.Zone != nil {
		return
	}
	l.job.Zone = time.UTC
	node, e := lookup(l.root, "timezone"), &entry{}
	if node == nil || isEmpty(node) || node.Kind != yaml.ScalarNode {
		return
	}
	name, _ := l.text(e, node)
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		l.fault(node, "%s", e.asWritten(fmt.Sprintf("unknown timezone %q; use a name such as UTC or Europe/Paris", name)))
		return
	}
	l.job.Zone = zone
}
