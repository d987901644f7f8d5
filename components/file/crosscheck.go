package file

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// CrossCheck refuses a move_to from which the job would read its files again.
func (in *Input) CrossCheck(p *components.Plan, all []*components.Plan) {
	in.job = all
	in.mayBeMissing = in.mayBeMissing || outputsAllowEmpty(p.Name, all)
	for _, other := range all {
		reader, ok := other.Component.(*Input)
		if !ok {
			continue
		}
		if other.Name < p.Name && slices.Contains(in.Path, standard) && slices.Contains(reader.Path, standard) {
			p.Fault("path", "%s reads standard input too, and each would get only a part of it", other.Name)
		}
		moved := func(g glob) bool {
			g.base = string(in.MoveTo)
			return reader.matches(g.resolved())
		}
		if in.MoveTo != "" && slices.ContainsFunc(in.globs(), moved) {
			p.Fault("move_to", "%s would read the moved files again; move them to a folder that its path does not match", other.Name)
		}
	}
}

// outputsAllowEmpty reports whether an output of the source allows it to be empty, and none would be harmed.
func outputsAllowEmpty(source string, all []*components.Plan) (allowed bool) {
	for _, p := range all {
		if slices.Contains(p.Sources, source) {
			if p.Traits().Replaces {
				return false
			}
			out, ok := p.Component.(*Output)
			allowed = allowed || ok && out.AllowEmpty
		}
	}
	return allowed
}

// CrossCheck refuses files that the job would read, or write twice.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if o.mode == toDevice || o.layout == nil {
		return
	}
	written, isSheet := o.glob(), o.joinWorkbook(p, all)
	for _, other := range all {
		switch component := other.Component.(type) {
		case *Input:
			for _, g := range component.globs() {
				o.targets.inputs[g.resolved()] = other.Name
			}
			if component.matches(written) {
				p.Fault("path", "%s would read this output as its input; write to a place that its path does not match", other.Name)
			}
		case *Output:
			component.targets = o.targets
			if isSheet && component.workbook == o.workbook {
				continue
			}
			if other.Name < p.Name && component.layout != nil && component.glob() == written &&
				(o.Path.Fixed() && component.Path.Fixed() || o.Path.Text == component.Path.Text) {
				p.Fault("path", "%s writes the same files; use another path, or one output with a list in from", other.Name)
			}
		}
	}
}

// glob returns a pattern for all files that the output can write.
func (o *Output) glob() string {
	if !strings.Contains(o.pattern, hole) {
		path := store.FollowLinks(o.pattern)
		return glob{filepath.Dir(path), filepath.Base(path), true}.resolved()
	}
	rest := escapeGlob(strings.TrimPrefix(o.pattern, o.root))
	return filepath.Join(escapeGlob(store.RealPath(o.root)), strings.ReplaceAll(rest, hole, "*"))
}

// resolved returns the whole pattern, free of symbolic links as far as it exists.
func (g glob) resolved() string {
	if g.literal {
		return escapeGlob(store.RealPath(g.String()))
	}
	return filepath.Join(escapeGlob(store.RealPath(g.base)), g.pattern)
}

func escapeGlob(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace(path)
}

// matches reports whether the input would read some file that the pattern describes.
func (in *Input) matches(pattern string) bool {
	return slices.ContainsFunc(in.globs(), func(g glob) bool {
		own := g.resolved()
		return doublestar.MatchUnvalidated(own, example(pattern)) || doublestar.MatchUnvalidated(pattern, example(own))
	})
}

// example returns one path that a pattern matches.
func example(pattern string) string {
	wildcard := regexp.MustCompile(`\\.|\*\*/|\*+|\?|\[[^\]]+\]|\{[^}]*\}`)
	return wildcard.ReplaceAllStringFunc(pattern, func(found string) string {
		switch found[0] {
		case '\\', '[':
			return found[1:2]
		case '{':
			first, _, _ := strings.Cut(found[1:len(found)-1], ",")
			return example(first)
		}
		if found == "**/" {
			return ""
		}
		return "0"
	})
}
