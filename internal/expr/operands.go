package expr

import (
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// operands checks an operator's arguments. It refuses the forms that are valid SQL but would silently match no row.
func (c *checker) operands(tree *syntax) []*node {
	switch {
	case tree.text == "in":
		return append(c.checkAll(tree.args[:1]), c.choices(tree.args[1:], true)...)
	case tree.text == "matches any" || tree.text == "matches all":
		return append(c.checkAll(tree.args[:2]), c.choices(tree.args[2:], false)...)
	case tree.text == "case of":
		for i := 1; i+1 < len(tree.args); i += 2 {
			if tree.args[i].isNull() {
				refuse(tree.args[i].at, "WHEN NULL never matches; write CASE WHEN x IS NULL THEN ...")
			}
		}
	case tree.text != "<=>" && slices.Contains(comparisons, tree.text) && slices.ContainsFunc(tree.args, (*syntax).isNull):
		remedy := "IS NOT NULL"
		if tree.text[0] == '=' {
			remedy = "IS NULL"
		}
		c.refuse("%s NULL is never true, whatever the value; write %s", tree.text, remedy)
	}
	return c.checkAll(tree.args)
}

func (s *syntax) isNull() bool { return s.kind == literalSyntax && s.typ.ID() == arrow.NULL }

// choices checks the items in the brackets of IN or LIKE ANY, where a list parameter stands for its items.
func (c *checker) choices(trees []*syntax, ofIn bool) []*node {
	var nodes []*node
	for _, tree := range trees {
		var param Param
		if tree.kind == paramSyntax {
			param = c.Params[tree.text]
		}
		switch {
		case param.IsList:
			nodes = append(nodes, param.itemNodes()...)
			continue
		case ofIn && tree.isNull():
			refuse(tree.at, "NULL in the list matches nothing, and makes NOT IN never true; "+
				"test for it apart, with IS NULL or IS NOT NULL")
		case ofIn && strings.Contains(param.Text, ","):
			refuse(tree.at, "parameter %q has a comma, but is one value and not a list; "+
				"give it a list as its default, as in %s: [A, B], "+
				`or %[2]s: ["A,B"] for one value with a comma`, tree.text, tree.text)
		}
		nodes = append(nodes, c.check(tree))
	}
	return nodes
}

func (c *checker) param(name string) *node {
	param, ok := c.Params[name]
	if !ok {
		c.refuse("%w (declare it under params)", schema.Unknown("parameter", name, sortedKeys(c.Params)))
	}
	if param.IsList {
		return functionsByName()["array"].build(c, c.unify(param.itemNodes()...))
	}
	return param.node()
}

func (p Param) itemNodes() []*node {
	nodes := make([]*node, len(p.Items))
	for i, item := range p.Items {
		nodes[i] = item.node()
	}
	return nodes
}

var plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$`)

func (p Param) node() *node {
	if p.Null {
		return nullOf(arrow.Null)
	}
	var typed *node
	if lower := strings.ToLower(p.Text); lower == "true" || lower == "false" {
		typed = constantOf(schema.Boolean, lower == "true")
	} else if n, err := number(lower); err == nil && plainNumber.MatchString(lower) {
		typed = n
	}
	if typed == nil || p.Quoted {
		return constantOf(schema.String, p.Text)
	}
	typed.spelling = p.Text
	return typed
}
