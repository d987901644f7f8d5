package jobfile

import (
	"fmt"
	"regexp"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

var (
	syntaxLine      = regexp.MustCompile(`^yaml: (?:line \d+: )?`)
	quotedInMessage = regexp.MustCompile(`'[^']{2,}'`)
	// syntaxTraps find a value that needs quotes. Their group is the value.
	syntaxTraps = []*regexp.Regexp{
		regexp.MustCompile(`(?:: |\[|, |- )\s*(\*[^\s,}\]\w][^\s,}\]]*|\*\w*\.[^\s,}\]]*|\*(?:\s|$))`),
		regexp.MustCompile(`: \s*(-)(?:\s|$)`),
		regexp.MustCompile(`: \s*(\{\{.*\}\}[^\s,}\]]*)`),
		regexp.MustCompile(`[{\[](?:.*[\s\[])?([^\s"'\[]*(?:\$\{[^}]*\}|\{\{[^}]*\}\})[^\s,}\]"']*)(?:[\s,}\]]|$)`),
		regexp.MustCompile(`^\s*[\w-]+: \s*((?:'[^']*'|"[^"]*")\s*[^\s#].*|[` + "`" + `%@].*|[^"'{\[\s][^#]*: .*)`),
	}
	// syntaxRemedies go by the parser's message, since its errors have no types.
	syntaxRemedies = map[string]string{
		"did not find expected key":                      misaligned,
		"did not find expected '-' indicator":            misaligned,
		"mapping values are not allowed in this context": misaligned,
		"could not find expected ':'":                    "write key: value, with a space after the colon",
		"found unexpected end of stream":                 "a quote is not closed",
		"did not find expected ',' or '}'":               "a comma or a closing brace is missing, here or on the line above",
		"did not find expected ',' or ']'":               "a comma or a closing bracket is missing, here or on the line above",
	}
)

const (
	noBreakSpace  = '\u00a0'
	noBreakAdvice = "this is a no-break space, as web pages and word processors make them, which YAML does not take for a space; type a plain one"
)

const misaligned = "check this line and the one above: each has key: value, and the keys of one mapping line up"

func (l *loader) syntaxFault(err error) {
	message := syntaxLine.ReplaceAllString(err.Error(), "")
	at := components.Position{Line: l.failingLine(err), Column: 1}
	line := l.secrets.maskLine(l.line(at.Line))
	if secretSetting().MatchString(line) {
		message = quotedInMessage.ReplaceAllString(message, components.Mask) // as in: unknown anchor 'hunter2' referenced
		if !strings.Contains(line, "${") {
			l.faultAt(at, "not valid YAML: "+message+"; put a password in quotes, or take it from ${env:NAME} or ${file:path}")
			return
		}
	}
	remedy := syntaxRemedies[message]
	if column := strings.IndexRune(line, noBreakSpace); column >= 0 {
		at.Column = column + 1
		l.faultAt(at, noBreakAdvice)
		return
	}
	if indent := strings.TrimSuffix(line, strings.TrimLeft(line, " \t")); strings.Contains(indent, "\t") {
		message, remedy = "this line is indented with a tab", "use spaces"
	}
	for _, trap := range syntaxTraps {
		if match := trap.FindStringSubmatchIndex(line); match != nil {
			at.Column = match[2] + 1
			l.faultAt(at, fmt.Sprintf("YAML cannot read this value (%s); quote it: %q", message, strings.TrimSpace(line[match[2]:match[3]])))
			return
		}
	}
	l.faultAt(at, strings.TrimSuffix("not valid YAML: "+message+"; "+remedy, "; "))
}

// failingLine finds the line that brings the error on. The parser itself often names
// the start of the enclosing block, or no line at all.
func (l *loader) failingLine(whole error) int {
	return 1 + sort.Search(len(l.lines)-1, func(i int) bool {
		err := yaml.Unmarshal([]byte(strings.Join(l.lines[:i+1], "\n")+"\n"), new(yaml.Node))
		return err != nil && err.Error() == whole.Error()
	})
}
