package talend

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// object is a YAML mapping.
type object struct{ *yaml.Node }

// newObject takes a key and then its value, any number of times.
func newObject(pairs ...any) object {
	o := object{&yaml.Node{Kind: yaml.MappingNode}}
	o.set(pairs...)
	return o
}

// set adds or replaces entries. It leaves out a value that is false, zero, an empty string or an empty list, which no setting
// needs. A string is written so that jobrun reads it as its source text; [quoted] gives one that must stay a string.
func (o object) set(pairs ...any) {
	for pair := range slices.Chunk(pairs, 2) {
		key, value := pair[0].(string), toNode(pair[1])
		switch at := o.index(key); {
		case value == nil:
		case at >= 0:
			o.Content[at+1] = value
		default:
			o.Content = append(o.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
		}
	}
}

func toNode(value any) *yaml.Node {
	switch value := value.(type) {
	case *yaml.Node:
		return value
	case object:
		if value.Node != nil && len(value.Content) > 0 {
			return value.Node
		}
	case []string:
		if len(value) > 0 {
			return list(value)
		}
	default:
		if value != "" && value != false && value != 0 {
			return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
		}
	}
	return nil
}

func list(items []string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: item})
	}
	return node
}

// oneOrList gives a single item without brackets.
func oneOrList(items []string) any {
	if len(items) == 1 {
		return items[0]
	}
	return items
}

func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Style: yaml.DoubleQuotedStyle}
}

func (o object) index(key string) int {
	for i := 0; i < len(o.Content); i += 2 {
		if o.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func (o object) has(key string) bool { return o.index(key) >= 0 }

func (o object) get(key string) *yaml.Node { return o.Content[o.index(key)+1] }

func (o object) keys() (keys []string) {
	for pair := range slices.Chunk(o.Content, 2) {
		keys = append(keys, pair[0].Value)
	}
	return keys
}

// comment adds lines above an entry, each only once.
func (o object) comment(key string, texts ...string) {
	if at := o.index(key); at >= 0 {
		o.Content[at].HeadComment = addComment(o.Content[at].HeadComment, texts...)
	}
}

func addComment(comment string, texts ...string) string {
	for _, text := range texts {
		var lines []string
		for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '\t' && !unicode.IsGraphic(r) }) {
			if line = strings.TrimRightFunc(line, unicode.IsSpace); line != "" {
				lines = append(lines, "# "+line)
			}
		}
		if block := strings.Join(lines, "\n"); !strings.Contains(comment+"\n", block+"\n") {
			comment = strings.TrimPrefix(comment+"\n"+block, "\n")
		}
	}
	return comment
}

// asList turns entries that only copy columns into a list, and leaves others as they are.
func (o object) asList() any {
	for pair := range slices.Chunk(o.Content, 2) {
		if pair[0].Value != pair[1].Value || pair[0].HeadComment != "" {
			return o
		}
	}
	return list(o.keys())
}

// mentions reports whether any value within a node uses a parameter.
func mentions(node *yaml.Node, param string) bool {
	if strings.Contains(node.Value, param) && pattern(`(\$\{|:)`+param+`($|[^\pL\d_])`).MatchString(node.Value) {
		return true
	}
	return slices.ContainsFunc(node.Content, func(inner *yaml.Node) bool { return mentions(inner, param) })
}

// lineWidth is the column up to which a mapping is written on one line.
const lineWidth = 125

// render returns a file's text.
func render(root object) ([]byte, error) {
	for pair := range slices.Chunk(root.Content, 2) {
		layOut(pair[1], 0, len(pair[0].Value)+2, pair[1].Kind == yaml.MappingNode)
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(root.Node), encoder.Close())
	return text.Bytes(), err
}

// layOut chooses the style of a value that starts in some column, below a key with some indentation.
func layOut(node *yaml.Node, indent, column int, asBlock bool) {
	switch {
	case node.Kind == yaml.ScalarNode:
		styleScalar(node, false)
	case !asBlock && column+width(node) <= lineWidth || isNameList(node):
		styleFlow(node)
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			layOut(item, indent+2, indent+4, false)
		}
	default:
		for pair := range slices.Chunk(node.Content, 2) {
			styleScalar(pair[0], false)
			isGraph := pair[0].Value == "components" && indent == 2
			layOut(pair[1], indent+2, indent+len(pair[0].Value)+4, isGraph || pair[1].Kind == yaml.MappingNode &&
				object{pair[1]}.has("components"))
		}
	}
}

func isNameList(node *yaml.Node) bool {
	return node.Kind == yaml.SequenceNode && width(node) < 2*lineWidth &&
		!slices.ContainsFunc(node.Content,
			func(item *yaml.Node) bool { return item.Value == "" || strings.ContainsAny(item.Value, " /") })
}

// width is that of a node on one line, and large if it cannot stand on one.
func width(node *yaml.Node) int {
	if node.HeadComment != "" || strings.Contains(node.Value, "\n") {
		return 2 * lineWidth
	}
	total := len(node.Value)
	if needsQuotes(node.Value, true) {
		total += 2
	}
	for _, inner := range node.Content {
		total += width(inner) + 2
	}
	return total
}

func styleFlow(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode {
		styleScalar(node, true)
		return
	}
	node.Style = yaml.FlowStyle
	for _, inner := range node.Content {
		styleFlow(inner)
	}
}

func needsQuotes(text string, inFlow bool) bool {
	return text == "" || text == "-" || strings.EqualFold(text, "null") || text == "<<" || text != strings.TrimSpace(text) ||
		strings.ContainsAny(text[:1], "'\"`!&*%@#|>{[,:?~") || strings.Contains(text, ": ") || strings.Contains(text, " #") ||
		inFlow && strings.ContainsAny(text, ",[]{}:?")
}

func styleScalar(node *yaml.Node, inFlow bool) {
	switch text := node.Value; {
	case node.Style != 0 || node.Tag != "":
	case strings.Contains(text, "\n") && text == strings.TrimSpace(text):
		node.Style = yaml.LiteralStyle
	case !needsQuotes(text, inFlow):
	case strings.ContainsAny(text, `"\`) && !strings.ContainsAny(text, "'\n\t"):
		node.Style = yaml.SingleQuotedStyle
	default:
		node.Style = yaml.DoubleQuotedStyle
	}
}

// literal keeps jobrun from reading variables in text.
func literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// identifier returns a column's name as an expression spells it.
func identifier(name string) string {
	if pattern(`^[\pL_][\pL\d_]*$`).MatchString(name) && (strings.ContainsAny(name, "0123456789") || !isKeyword(name)) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

func isKeyword(name string) bool {
	if slices.Contains([]string{"date", "timestamp", "interval", "end", "when", "then", "else", "with", "part", "i"},
		strings.ToLower(name)) {
		return name != "date" && name != "part" && name != "i"
	}
	compiled, err := expr.Compile(name, expr.Scope{Schema: schema.Of(schema.Column(name, schema.Int))})
	return err != nil || len(compiled.Path()) != 1
}

// names hands out names that differ in more than their letter case.
type names map[string]bool

// claim returns the first of some names that is free, or else the last with a number.
func (n names) claim(wanted ...string) string {
	name := wanted[len(wanted)-1]
	if at := slices.IndexFunc(wanted, func(name string) bool { return !n[strings.ToLower(name)] }); at >= 0 {
		name = wanted[at]
	}
	for i, base := 2, name; n[strings.ToLower(name)]; i++ {
		name = base + "_" + strconv.Itoa(i)
	}
	n[strings.ToLower(name)] = true
	return name
}

// plainName makes any text fit to name a file, a component or a parameter. It may be empty.
func plainName(text string) string {
	name := []rune(strings.Join(strings.FieldsFunc(text,
		func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "_"))
	const longest = 80
	for len(string(name)) > 2*longest || len(name) > longest {
		name = name[:len(name)-1]
	}
	return string(name)
}
