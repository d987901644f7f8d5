package subjob

import (
	"bytes"
	"regexp"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow/array"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Periods returns what a job file's expressions make of run_time() that lasts a minute or more, such as its hour.
// Those values say which work a run is for. Parameters are left out, since their values are known.
func Periods(text []byte, job components.Job) (values []string) {
	var document yaml.Node
	if yaml.Unmarshal(text, &document) != nil || len(document.Content) == 0 {
		return nil
	}
	var walk func(*yaml.Node)
	walk = func(node *yaml.Node) {
		for _, calls := range callsAroundRunTime(node.Value) {
			values = append(values, period(calls, job))
		}
		for _, inner := range node.Content {
			walk(inner)
		}
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if pair[0].Value != "params" {
			walk(pair[len(pair)-1])
		}
	}
	return values
}

// period returns the value of the first call that needs no row, unless it changes within the minute.
func period(calls []string, job components.Job) string {
	minute := job.Start.Truncate(time.Minute)
	for _, call := range calls {
		first, ok := valueAt(call, job, minute)
		if !ok {
			continue
		}
		if last, _ := valueAt(call, job, minute.Add(time.Minute-time.Millisecond)); last == first {
			return first
		}
		break
	}
	return ""
}

func valueAt(call string, job components.Job, start time.Time) (string, bool) {
	job.Start = start
	e := components.Expr{Text: call}
	if !e.Compile(&components.Plan{Job: &job}, schema.Of()) {
		return "", false
	}
	value, _ := e.Eval(array.NewRecord(schema.Of(), nil, 1)) // a failure gives null
	if value.IsNull(0) {
		return "", true
	}
	return string(schema.AppendText(nil, value, 0)), true
}

// callsAroundRunTime returns, for each run_time() in a text, the calls that it is within, from the outermost on.
func callsAroundRunTime(text string) (all [][]string) {
	if !MentionsRunTime([]byte(text)) {
		return nil
	}
	type opening struct{ at, found int }
	var open []opening
	for _, token := range regexp.MustCompile(`(?i)'[^']*'|\brun_time\(\s*\)|\w*\(|\)`).FindAllStringIndex(text, -1) {
		switch word := text[token[0]:token[1]]; {
		case word == ")" && len(open) > 0:
			last := open[len(open)-1]
			open = open[:len(open)-1]
			for i := last.found; i < len(all); i++ {
				all[i] = slices.Insert(all[i], 0, text[last.at:token[1]])
			}
		case word[len(word)-1] == '(':
			open = append(open, opening{token[0], len(all)})
		case word[0] == 'r' || word[0] == 'R':
			all = append(all, nil)
		}
	}
	return all
}

// MentionsRunTime reports whether a text may call that function.
func MentionsRunTime(text []byte) bool {
	return bytes.Contains(bytes.ToLower(text), []byte("run_time("))
}
