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
	syntaxLine = regexp.MustCompile(`^yaml: (?:line \d+: )?`)
	// syntaxTraps find a value that needs quotes. Their group is the value.
	syntaxTraps = []*regexp.Regexp{
		regexp.MustCompile(`(?:: |\[|, |- )\s*(\*[^\s,}\]\w][^\s,}\]]*|\*\w*\.[^\s,}\]]*|\*(?:\s|$))`),
		regexp.MustCompile(`: \s*(-)(?:\s|$)`),
		regexp.MustCompile(`: \s*(\{\{.*\}\}[^\s,}\]]*)`),
		regexp.MustCompile(`[{\[](?:.*[\s\[])?([^\s"'\[]*(?:\$\{[^}]*\}|\{\{[^}]*\}\})[^\s,}\]"']*)(?:[\s,}\]]|$)`),
		regexp.MustCompile(`^\s*[\w-]+: \s*((?:'[^']*'|"[^"]*")\s*[^\s#].*|[` + "`" + `%@].*|[^"'{\[\s][^#]*: .*)`),
	}
)

func (l *loader) syntaxFault(err error) {
	message := syntaxLine.ReplaceAllString(err.Error(), "")
	at := components.Position{Line: l.failingLine(err), Column: 1}
	line := l.secrets.maskLine(l.line(at.Line))
	if indent := strings.TrimSuffix(line, strings.TrimLeft(line, " \t")); strings.Contains(indent, "\t") {
		message = "this line is indented with a tab; use spaces"
	}
	for _, trap := range syntaxTraps {
		if match := trap.FindStringSubmatchIndex(line); match != nil {
			at.Column = match[2] + 1
			l.faultAt(at, fmt.Sprintf("YAML cannot read this value (%s); quote it: %q", message, strings.TrimSpace(line[match[2]:match[3]])))
			return
		}
	}
	l.faultAt(at, "not valid YAML: "+message)
}

// failingLine finds the line that brings the error on. The parser itself often names
// the start of the enclosing block, or no line at all.
func (l *loader) failingLine(whole error) int {
	return 1 + sort.Search(len(l.lines)-1, func(i int) bool {
		err := yaml.Unmarshal([]byte(strings.Join(l.lines[:i+1], "\n")+"\n"), new(yaml.Node))
		return err != nil && err.Error() == whole.Error()
	})
}
