package keyed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// A snapshot of version 1 describes its step as `SETTINGS SOURCES in ZONE NAME="VALUE"...`.
// The first two are lists in square brackets, of quoted texts and further lists.

// item1 is a text, or a list.
type item1 struct {
	text  string
	items []item1
}

func cutItem1(text string) (item item1, rest string) {
	text = strings.TrimLeft(text, " ")
	rest, isList := strings.CutPrefix(text, "[")
	if !isList {
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return item, ""
		}
		item.text, _ = strconv.Unquote(quoted)
		return item, text[len(quoted):]
	}
	for rest != "" && rest[0] != ']' {
		var next item1
		next, rest = cutItem1(rest)
		item.items = append(item.items, next)
	}
	return item, strings.TrimPrefix(rest, "]")
}

// take removes the next item of a list, or gives an empty one.
func (i *item1) take() (next item1) {
	if len(i.items) > 0 {
		next, i.items = i.items[0], i.items[1:]
	}
	return next
}

func (i item1) texts() (texts []string) {
	for _, item := range i.items {
		texts = append(texts, item.text)
	}
	return texts
}

// meaning1 reads that description. The present meaning gives the kind of step, and the names that were not stored.
func meaning1(description string, present *Meaning) (*Meaning, error) {
	settings, rest := cutItem1(description)
	sources, rest := cutItem1(rest)
	zone, rest, _ := strings.Cut(strings.TrimPrefix(rest, " in "), " ")
	m := &Meaning{Step: present.Step, Params: map[string]string{}}
	Fix(m, "timezone", zone)
	for rest != "" {
		name, quoted, _ := strings.Cut(rest, "=")
		var value item1
		value, rest = cutItem1(quoted)
		m.Params[strings.TrimSpace(name)] = value.text
	}
	switch m.Step {
	case "aggregate":
		return m, m.aggregate1(settings, sources.texts(), present)
	case "dedupe":
		m.dedupe1(settings, sources.texts(), present)
	case "join":
		m.join1(settings)
	case "sort":
		m.sort1(settings)
	}
	return m, nil
}

func (m *Meaning) fix1(setting string, item item1) {
	if item.text != "0s" && item.text != "0" {
		Fix(m, setting, item.text)
	}
}

func (m *Meaning) aggregate1(settings item1, sources []string, present *Meaning) error {
	keys, fields, columns := settings.take().texts(), describedFields(settings.take().text), settings.take().texts()
	for i, field := range fields[:min(len(fields), len(keys))] {
		m.Keys = append(m.Keys, Term{"group_by." + field.Setting, keys[i], field.Type})
	}
	if len(settings.items) > 0 && settings.items[0].text != "" {
		m.Fixed, m.Sources = append(m.Fixed, Typed("window.time", settings.take().text, schema.Timestamp)), [][]string{sources}
		for _, setting := range []string{"window.size", "window.slide", "window.gap"} {
			m.fix1(setting, settings.take())
		}
		if len(settings.items) > 0 && settings.items[0].text != "" {
			settings.take() // the time zone again
		}
	}
	calls, err := expr.ListAggregates(columns)
	if err != nil || len(calls) != len(settings.items) {
		return ErrForeign
	}
	for _, listed := range calls {
		call := Call{Name: listed.Name, Distinct: listed.Distinct}
		for _, name := range settings.take().texts() {
			call.Args = append(call.Args, type1(name, present))
		}
		setting := "columns"
		if len(calls) == len(present.Totals) { // so the columns may well have kept their places
			setting = present.Totals[len(m.Totals)].Setting
		}
		m.AddTotal(setting, listed.Text, call)
	}
	return nil
}

func (m *Meaning) dedupe1(settings item1, sources []string, present *Meaning) {
	m.fix1("within", settings.take())
	for len(settings.items) >= 2 {
		m.Keys = append(m.Keys, Typed("keys", settings.take().text, type1(settings.take().text, present)))
	}
	if len(settings.items) > 0 {
		m.Fixed, m.Sources = append(m.Fixed, Typed("time", settings.take().text, schema.Timestamp)), [][]string{sources}
	}
}

func (m *Meaning) join1(settings item1) {
	pairing := settings.take()
	var keys [][2]string
	for len(pairing.items) > 3 {
		keys = append(keys, [2]string{pairing.take().text, pairing.take().text})
	}
	added, left, right := pairing.take().texts(), describedFields(pairing.take().text), describedFields(pairing.take().text)
	// typeOf knows only the type of a plain column. Any other is taken to be as it is now.
	typeOf := func(text string, columns []Term) string {
		for _, column := range columns {
			if expr.Meaning(expr.QuoteName(column.Setting), nil) == expr.Meaning(text, nil) {
				return column.Type
			}
		}
		return ""
	}
	for _, key := range keys {
		m.Keys = append(m.Keys, Term{"keys", key[Left] + " = " + key[Right], typeOf(key[Left], left)})
	}
	for _, column := range left {
		m.Rows[Left] = append(m.Rows[Left], Term{"from", expr.QuoteName(column.Setting), column.Type})
	}
	for _, text := range added {
		m.Rows[Right] = append(m.Rows[Right], Term{"columns", text, typeOf(text, right)})
	}
	for _, setting := range []string{"time", "with_time"} {
		m.Fixed = append(m.Fixed, Typed(setting, settings.take().text, schema.Timestamp))
	}
	m.fix1("within", settings.take())
	m.Sources = [][]string{settings.take().texts(), settings.take().texts()}
}

func (m *Meaning) sort1(settings item1) {
	for _, column := range describedFields(settings.take().text) {
		m.Fixed = append(m.Fixed, Term{"from", expr.QuoteName(column.Setting), column.Type})
	}
	m.fix1("limit", settings.take())
	for _, key := range settings.texts() {
		Fix(m, "by", key)
	}
}

// type1 reads a type as Arrow spells it. One that is nested is known only if the step still has it.
func type1(name string, present *Meaning) arrow.DataType {
	var precision, scale int
	if _, err := fmt.Sscanf(name, "decimal(%d, %d)", &precision, &scale); err == nil {
		return schema.Decimal(precision, scale)
	}
	known := []arrow.DataType{
		schema.Boolean, schema.Int, schema.Long, schema.Float, schema.Double, schema.String, schema.Bytes, schema.Date, schema.Timestamp,
	}
	for _, key := range present.Keys {
		known = append(known, typeNamed(key.Type))
	}
	for _, total := range present.Totals {
		known = append(known, total.Call.Args...)
	}
	if i := slices.IndexFunc(known, func(t arrow.DataType) bool { return t.String() == name }); i >= 0 {
		return known[i]
	}
	return arrow.Null
}
