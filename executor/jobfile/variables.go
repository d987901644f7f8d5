package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/schema"
)

// checkBound keeps an entry from being planned if it may bind a parameter that has no value, which is reported already.
func (l *loader) checkBound(e *entry, node *yaml.Node) {
	for name := range l.unsetParams {
		e.broken = e.broken || strings.Contains(node.Value, ":"+name)
	}
}

// expand replaces the variables in a value. What they hold is not expanded again.
func (l *loader) expand(text string) (string, error) {
	return replaceVariables(text, func(name string) (string, error) {
		value, err := l.options.Surroundings.variable(name, l.variable)
		l.expanded += len(value)
		if l.expanded > MaxBytes {
			return "", errors.New("with its variables expanded, the job file is larger than the limit of 4 MiB")
		}
		return value, err
	})
}

// expandAgain is expand with the files as they are now. It is safe for concurrent use once the job is loaded.
func (l *loader) expandAgain(text string) (string, error) {
	return replaceVariables(text, func(name string) (string, error) {
		if written, ok := l.defaults[name]; ok {
			return l.expandAgain(written)
		}
		if path, ok := strings.CutPrefix(name, "file:"); ok {
			// A pipe can be read only once, and a file is empty for a moment while it is rewritten.
			info, err := os.Stat(absolute(l.job.Dir, path))
			if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
				return "", fmt.Errorf("%s cannot be read again", path)
			}
		}
		return l.variable(name)
	})
}

func replaceVariables(text string, valueOf func(name string) (string, error)) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "${")
		if !found {
			return out.String() + text, nil
		}
		if escaped, ok := strings.CutSuffix(before, "$"); ok {
			out.WriteString(escaped + "${")
			text = rest
			continue
		}
		name, after, closed := strings.Cut(rest, "}")
		if !closed {
			return "", errors.New("a ${ has no closing }; write $${ for those two characters themselves")
		}
		value, err := valueOf(name)
		if err != nil {
			return "", err
		}
		out.WriteString(before + value)
		text = after
	}
}

// expandAll returns a copy of a tree with the variables in its values expanded.
func (l *loader) expandAll(e *entry, node *yaml.Node) *yaml.Node {
	expanded := *node
	if node.Kind == yaml.ScalarNode {
		expanded.Value, _ = l.text(e, node)
	}
	expanded.Content = slices.Clone(node.Content)
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			expanded.Content[i] = l.expandAll(e, child)
		}
	}
	return &expanded
}

func (l *loader) variable(name string) (string, error) {
	if name, ok := strings.CutPrefix(name, "env:"); ok {
		name, fallback, hasFallback := strings.Cut(name, ":-")
		value, set := os.LookupEnv(name)
		if value == "" && hasFallback {
			return fallback, nil
		}
		if !set {
			return "", fmt.Errorf("environment variable %s is not set; set it, or give a default with ${env:%s:-default}", name, name)
		}
		return value, nil
	}
	if path, ok := strings.CutPrefix(name, "file:"); ok {
		content, err := readAtMost(absolute(l.job.Dir, path), MaxBytes+1)
		return strings.TrimRight(string(content), "\r\n"), err
	}
	name, fallback, _ := strings.Cut(name, ":-")
	l.readParam(name)
	if param, ok := l.job.Params[name]; ok {
		return cmp.Or(param.Text, fallback), nil
	}
	if l.unsetParams[name] {
		return "", errReported
	}
	unknown := schema.Unknown("parameter", name, slices.Sorted(maps.Keys(l.job.Params)))
	return "", fmt.Errorf("%w (declare it under params, or write ${env:%s} for an environment variable)", unknown, name)
}

var shellStart = regexp.MustCompile(`^(~|\$([A-Za-z_]\w*))/`)

// pathStart returns the folder at which a relative path starts: the working folder if
// the path begins with a value from the command line, and else that of the file in which it stands.
func (l *loader) pathStart(e *entry, node *yaml.Node) string {
	// Taken as it stands, such a path would make a folder that is dangerous to remove.
	text, _ := l.expand(node.Value) // reading the value has reported any fault
	if match := shellStart.FindStringSubmatch(text); match != nil {
		l.settingFault(e, node, "only a shell expands %s; write ${env:%s}, or ./%[1]s for a folder of that name", match[1], cmp.Or(match[2], "HOME"))
	}
	return l.startOf(node)
}

func (l *loader) startOf(node *yaml.Node) string {
	for name := range l.options.Params {
		if strings.HasPrefix(node.Value, "${"+name+"}") || strings.HasPrefix(node.Value, "${"+name+":-") {
			return cmp.Or(l.options.ParamDirs[name], l.workingDir)
		}
	}
	return l.fileAt(node.Line).dir
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
