package jobfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// MaxBytes is the limit on a job file, before and after its aliases are expanded.
const MaxBytes = 4 << 20

var fileStart = components.Position{Line: 1, Column: 1}

// parse returns the document as a tree without aliases or merge keys, or nil if it is not YAML.
func (l *loader) parse(text []byte) *yaml.Node {
	if len(text) > MaxBytes {
		l.faultAt(fileStart, "the job file is larger than the limit of 4 MiB")
		return nil
	}
	l.lines = strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n")
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		l.faultAt(fileStart, "the job file is empty; `jobrun init` writes one to start from")
		return nil
	} else if err != nil {
		l.syntaxFault(err)
		return nil
	}
	if err := decoder.Decode(&second); err == nil && !isEmpty(second.Content[0]) {
		l.fault(&second, "a job file holds one YAML document; put this one in a file of its own")
	} else if err != nil && !errors.Is(err, io.EOF) {
		l.syntaxFault(err)
	}
	budget := MaxBytes
	if err := measure(document.Content[0], 0, &budget); err != nil {
		l.faultAt(fileStart, err.Error())
		return nil
	}
	return l.normalize(document.Content[0])
}

// measure walks the tree as it will be once aliases are expanded, and gives up at the limits.
func measure(node *yaml.Node, depth int, budget *int) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	*budget -= len(node.Value) + 2
	if *budget < 0 {
		return errors.New("with its aliases expanded, the job file is larger than the limit of 4 MiB")
	}
	const levelsAboveSchema = 4
	if depth > schema.MaxDepth+levelsAboveSchema {
		return fmt.Errorf("the job file is nested deeper than the limit of %d levels", schema.MaxDepth)
	}
	for _, child := range node.Content {
		if err := measure(child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) normalize(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if done, ok := l.normalized[node]; ok {
		return done
	}
	l.checkScalarTraps(node)
	plain := *node
	plain.Content = make([]*yaml.Node, len(node.Content))
	for i, child := range node.Content {
		plain.Content[i] = l.normalize(child)
	}
	if plain.Style&yaml.FlowStyle != 0 {
		l.mendCutValues(&plain)
	}
	if plain.Kind == yaml.MappingNode {
		l.mergeKeys(&plain)
	}
	l.normalized[node] = &plain
	return &plain
}

// mergeKeys applies `<<` and reports keys that stand twice.
func (l *loader) mergeKeys(mapping *yaml.Node) {
	var own, merged []*yaml.Node
	seen := map[string]*yaml.Node{}
	for key, value := range pairs(mapping) {
		switch first := seen[key.Value]; {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case first != nil && key.Kind == yaml.ScalarNode:
			l.fault(key, "%q is already given on line %d; remove or rename one", key.Value, first.Line)
		default:
			seen[key.Value] = key
			own = append(own, key, value)
		}
	}
	mapping.Content = nil
	for _, base := range merged {
		if base.Kind != yaml.MappingNode {
			l.fault(base, "<< takes a mapping or a list of mappings")
		}
		for key, value := range pairs(base) {
			if seen[key.Value] == nil {
				seen[key.Value] = key
				mapping.Content = append(mapping.Content, key, value)
			}
		}
	}
	mapping.Content = append(mapping.Content, own...)
}

// misplacedNoBreak finds a no-break space that was meant to indent a key, or to follow its colon.
var misplacedNoBreak = regexp.MustCompile(`^[\w-]+(:\x{a0}|\x{a0}+$)|^\x{a0}+[\w-]`)

// checkScalarTraps catches text that YAML reads without complaint as something else.
func (l *loader) checkScalarTraps(node *yaml.Node) {
	if node.Kind != yaml.ScalarNode || node.Tag == "!!str" && node.Style&yaml.TaggedStyle != 0 {
		return
	}
	written := l.textFrom(position(node))
	switch {
	case node.Style == 0 && misplacedNoBreak.MatchString(node.Value):
		l.fault(node, noBreakAdvice)
	case (node.Anchor != "" && node.Value == "" || strings.HasPrefix(written, "!")) && secretSetting().MatchString(l.line(node.Line)):
		l.fault(node, "YAML drops a word that starts with ! or &; put the value in quotes")
	case strings.HasPrefix(written, "!"):
		l.fault(node, "YAML takes a leading ! as a tag and drops it; quote the value, as in \"! %s\", or write NOT", node.Value)
	case isEmptyBlock(node):
		l.fault(node, "YAML takes a lone %.1s as the start of a block of text; write \"%.1s\"", written, written)
	}
}

// textFrom returns the first few characters at a position, or nothing on a line too long to be written by hand.
func (l *loader) textFrom(at components.Position) string {
	const longestLine = 4096
	if line := l.line(at.Line); at.Column <= longestLine {
		column := 1
		for i := range line {
			if column == at.Column {
				return line[i:]
			}
			column++
		}
	}
	return ""
}

// mendCutValues reports values such as decimal(12,2) that YAML cut at a comma, and joins
// the pieces again so that they cause no further faults.
func (l *loader) mendCutValues(flow *yaml.Node) {
	step := 1
	if flow.Kind == yaml.MappingNode {
		step = 2
	}
	var kept []*yaml.Node
	for i := 0; i < len(flow.Content); i++ {
		node := flow.Content[i]
		whole := *node
		for i%step == step-1 && node.Style == 0 && strings.Count(whole.Value, "(") > strings.Count(whole.Value, ")") &&
			i+step < len(flow.Content) && (step == 1 || isEmpty(flow.Content[i+step])) && len(whole.Value) < 1000 {
			whole.Value += "," + flow.Content[i+1].Value
			i += step
		}
		if whole.Value != node.Value {
			l.fault(node, "inside braces or brackets YAML cuts a value at each comma; quote it: %q", whole.Value)
			node = &whole
		}
		kept = append(kept, node)
	}
	flow.Content = kept
}

// pairs yields the keys and values of a mapping.
func pairs(mapping *yaml.Node) func(yield func(key, value *yaml.Node) bool) {
	return func(yield func(key, value *yaml.Node) bool) {
		if mapping == nil || mapping.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(mapping.Content); i += 2 {
			if !yield(mapping.Content[i], mapping.Content[i+1]) {
				return
			}
		}
	}
}

func lookup(mapping *yaml.Node, name string) *yaml.Node {
	for key, value := range pairs(mapping) {
		if key.Value == name {
			return value
		}
	}
	return nil
}

// items returns the elements of a list, and any other value as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func isEmpty(node *yaml.Node) bool { return isNull(node) && (node.Value == "" || node.Value == "~") }

func isEmptyBlock(node *yaml.Node) bool {
	return node.Value == "" && node.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0
}

func isQuoted(node *yaml.Node) bool {
	return node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
}

// flatten returns the values of a tree on one line.
func flatten(node *yaml.Node) string {
	if node.Kind == yaml.ScalarNode {
		return strconv.Quote(node.Value)
	}
	parts := make([]string, len(node.Content))
	for i, child := range node.Content {
		parts[i] = flatten(child)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// without returns a copy of a mapping that lacks a key.
func without(mapping *yaml.Node, key string) *yaml.Node {
	rest := &yaml.Node{Kind: yaml.MappingNode}
	for name, value := range pairs(mapping) {
		if name.Value != key {
			rest.Content = append(rest.Content, name, value)
		}
	}
	return rest
}
