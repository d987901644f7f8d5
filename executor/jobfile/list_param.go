package jobfile

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

// readListParam reads a parameter whose default is a list.
func (l *loader) readListParam(key, defaults *yaml.Node) {
	var items []components.Param
	given, isGiven := l.options.Params[key.Value]
	if isGiven {
		texts, err := splitList(given)
		if err != nil {
			l.fault(key, "--set %s: %v", key.Value, err)
			return
		}
		for _, text := range texts {
			items = append(items, components.Param{Text: text, Quoted: slices.ContainsFunc(defaults.Content, isQuoted)})
		}
	} else {
		for _, item := range defaults.Content {
			if !isListItem(item) {
				l.fault(item, "parameter %q: a list holds plain values, as in [A, B], and no null", key.Value)
				return
			}
			text, ok := l.text(&entry{}, item)
			if !ok {
				return
			}
			items = append(items, components.Param{Text: text, Quoted: isQuoted(item) && text == item.Value})
		}
	}
	l.job.Params[key.Value] = components.Param{Text: joinList(items), IsList: true, Items: items}
}

func isListItem(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && !isNull(node) }

var errListSyntax = errors.New(`write a list as A,B, with no empty item; put quotes around an item that has a comma, as in "A,1",B`)

// splitList reads A,B. With brackets or quotes, as in [A, B] or 'A','B', the text is read as YAML.
func splitList(text string) ([]string, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, nil
	}
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	isMarked := func(item string) bool { return strings.IndexAny(item, `["'`) == 0 }
	if !slices.ContainsFunc(items, isMarked) {
		if slices.Contains(items, "") {
			return nil, errListSyntax
		}
		return items, nil
	}
	if text[0] != '[' {
		text = "[" + text + "]"
	}
	var nodes []yaml.Node
	if err := yaml.Unmarshal([]byte(text), &nodes); err != nil {
		return nil, errListSyntax
	}
	items = nil
	for i := range nodes {
		if !isListItem(&nodes[i]) {
			return nil, errListSyntax
		}
		items = append(items, nodes[i].Value)
	}
	return items, nil
}

func joinList(items []components.Param) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.Text
		if item.Text == "" || strings.Contains(item.Text, ",") {
			texts[i] = strconv.Quote(item.Text)
		}
	}
	return strings.Join(texts, ",")
}
