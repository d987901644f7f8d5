package bench

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// hint has the constants with which a job compares the columns of one name.
type hint struct {
	texts   []string
	largest float64
	// The rules of a validate allow only these texts, and numbers from floor to ceiling, where those are set.
	allowed        []string
	floor, ceiling float64
}

// span returns the range of a column's numbers. The largest constant lies in its middle, unless a rule forbids that.
func (h hint) span() (from, width float64) {
	to := cmp.Or(2*min(h.largest, 1e9), distinctValues)
	if h.ceiling > h.floor {
		to = min(to, h.ceiling)
	}
	from = min(h.floor, 1e9)
	return from, to - from
}

// findHints looks through a job's expressions, so that its filters and routes let some generated rows pass, and its rules nearly all.
func findHints(graph *executor.Graph) map[string]hint {
	const constant = `'[^']*'|"[^"]*"|:\w+|-?\d+(?:\.\d+)?`
	constants := regexp.MustCompile(constant)
	comparison := regexp.MustCompile(`(?i)(\w+)\)?\s*([=<>!]+|\s(?:not\s+)?(?:in\s*\(|like|between))((?:\s*(?:,|and\s)?\s*(?:` + constant + `))+)`)
	hints := map[string]hint{}
	for _, node := range graph.Nodes {
		if node.Role != jobfile.Transform && node.Role != jobfile.Step {
			continue
		}
		for _, match := range comparison.FindAllStringSubmatch(expressionsIn(reflect.ValueOf(node.Component)), -1) {
			h, rule := hints[strings.ToLower(match[1])], ""
			if node.Type == "validate" {
				rule = strings.ToLower(strings.Trim(match[2], " \t\n("))
			}
			for i, text := range constants.FindAllString(match[3], -1) {
				if text[0] == ':' {
					text = node.Plan.Job.Params[text[1:]].Text
				}
				h.add(text, rule, i)
			}
			hints[strings.ToLower(match[1])] = h
		}
	}
	return hints
}

// add takes the constant at an index among those of a comparison. Rule is the operator, if that is in a rule.
func (h *hint) add(text, rule string, index int) {
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		h.largest = max(h.largest, number)
		switch {
		case rule == ">", rule == ">=", rule == "between" && index == 0:
			h.floor = max(h.floor, number)
		case rule == "<", rule == "<=", rule == "between":
			h.ceiling = number
		}
	}
	text = strings.Trim(text, `'"%`)
	if rule == "=" || rule == "in" || rule == "like" {
		h.allowed = append(h.allowed, text)
	} else if text != "" && !slices.Contains(h.texts, text) {
		h.texts = append(h.texts, text)
	}
}

// expressionsIn returns the expressions among a component's settings, one after another.
func expressionsIn(value reflect.Value) (texts string) {
	value = reflect.Indirect(value)
	switch {
	case !value.IsValid() || !value.CanInterface():
	case value.Type() == reflect.TypeFor[components.Expr]():
		return value.Interface().(components.Expr).Text + ";"
	case value.Kind() == reflect.Struct:
		for _, field := range value.Fields() {
			texts += expressionsIn(field)
		}
	case value.Kind() == reflect.Slice:
		for _, element := range value.Seq2() {
			texts += expressionsIn(element)
		}
	}
	return texts
}
