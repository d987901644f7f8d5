package talend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// contextGroup is some variables with their values in each environment.
type contextGroup struct {
	name string
	sets map[string][]variable
}

// add takes a variable unless the environment has it already.
func (g *contextGroup) add(environment string, v variable) {
	if _, known := g.find(environment, v.Name); !known {
		g.sets[environment] = append(g.sets[environment], v)
	}
}

func (g *contextGroup) find(environment, name string) (variable, bool) {
	at := slices.IndexFunc(g.sets[environment], func(v variable) bool { return v.Name == name })
	if at < 0 {
		return variable{}, false
	}
	return g.sets[environment][at], true
}

// groupContexts gathers the variables that jobs have from the project. Talend runs a job with its own copy of them, so that
// counts.
func (p *project) groupContexts(items []*item) {
	for _, it := range items {
		if it.contexts != nil && it.id != "" {
			p.groups[it.id] = &contextGroup{p.sharedNames.claim(cmp.Or(plainName(it.label), "contexts")),
				map[string][]variable{}}
		}
	}
	for _, it := range p.jobs {
		if it.process == nil {
			continue
		}
		for _, set := range it.process.Contexts {
			for _, v := range set.Variables {
				if group := p.groups[v.Group]; group != nil {
					group.add(set.Name, v)
				}
			}
		}
	}
}

// environments returns the names of a job's sets of contexts, or nothing if all have the same values.
func (p *project) environments(it *item) (all []string) {
	sets, differ := it.process.Contexts, false
	for _, set := range sets {
		all = append(all, set.Name)
		differ = differ || !slices.EqualFunc(set.Variables, sets[0].Variables, p.sameValue)
	}
	if !differ {
		return nil
	}
	return all
}

func (p *project) sameValue(a, b variable) bool {
	return a.Name == b.Name && p.defaultOf(a).Value == p.defaultOf(b).Value
}

func (p *process) defaults() contextSet {
	for _, set := range p.Contexts {
		if set.Name == p.DefaultContext {
			return set
		}
	}
	if len(p.Contexts) > 0 {
		return p.Contexts[0]
	}
	return contextSet{}
}

func (p *process) variable(name string) (variable, bool) {
	group := contextGroup{sets: map[string][]variable{"": p.defaults().Variables}}
	return group.find("", name)
}

func (p *project) isSecret(v variable) bool {
	return v.Type == "id_Password" || javaType(v.Type) == java.String && (isSecretName(v.Name) || p.secretVariables[v.Name]) ||
		strings.HasPrefix(v.Value, "enc:")
}

// text returns a variable's value. Talend takes off the quotes around it, and then reads its escapes.
func (v variable) text() string {
	if v.Value == "null" {
		return ""
	}
	if javaType(v.Type) == java.Date {
		return v.Value[strings.IndexByte(v.Value, ';')+1:]
	}
	if len(v.Value) < 2 || v.Value[0] != '"' || v.Value[len(v.Value)-1] != '"' {
		return v.Value
	}
	if value, err := (java.Scope{}).Translate(v.Value); err == nil && !pattern(`^"[A-Za-z]:\\[^\\]`).MatchString(v.Value) {
		if text, ok := value.Constant(); ok {
			return text
		}
	}
	return v.Value[1 : len(v.Value)-1]
}

func (p *project) defaultOf(v variable) *yaml.Node {
	text := v.text()
	switch kind := javaType(v.Type); {
	case p.isSecret(v):
		return quoted(fromEnvironment(v.Name))
	case text != "" && (kind.IsNumber() || kind == java.Boolean):
		return toNode(text)
	case p.pathVariables[v.Name] || pattern(`^[A-Za-z]:\\`).MatchString(text):
		text = strings.ReplaceAll(text, `\`, "/")
	}
	return quoted(hideInURL(literal(text), v.Name))
}

func (p *project) declare(params object, variables []variable) {
	for _, v := range variables {
		params.set(paramName(v.Name), p.defaultOf(v))
		params.comment(paramName(v.Name), scrubProse(p.scrub(v.Comment)))
		if p.isSecret(v) && v.Type != "id_Password" {
			params.comment(paramName(v.Name), "This seems to be a secret, so Talend's value is not copied.")
		}
	}
}

// paramName keeps a variable from taking the name of a parameter that jobrun or the import gives.
func paramName(name string) string {
	plain := pattern(`\W`).ReplaceAllString(name, "_")
	if slices.Contains([]string{"context", "status", "failed", "error"}, plain) || plain == "" {
		return plain + "_"
	}
	return plain
}

// fits reports whether a job can include a group and have the values that it has in Talend.
func (j *job) fits(group *contextGroup, id string) bool {
	for _, set := range j.process.Contexts {
		for _, v := range set.Variables {
			if shared, has := group.find(set.Name, v.Name); has != (v.Group == id) || has && !j.sameValue(shared, v) {
				return false
			}
		}
	}
	return true
}

// includeContexts gives a job its variables: from the project's groups, and its own in the job or in files of their own.
func (j *job) includeContexts() {
	environments, defaults := j.environments(j.item), j.process.defaults()
	selector := "${context}"
	if environments == nil {
		environments, selector = []string{defaults.Name}, environmentName(defaults.Name)
	} else {
		var choices []string
		for _, name := range environments {
			choices = append(choices, environmentName(name))
		}
		j.params.set("context", environmentName(defaults.Name))
		j.params.comment("context", "The environment: "+strings.Join(choices, ", ")+".")
	}
	own := &contextGroup{name: "job." + j.item.name, sets: map[string][]variable{}}
	included := map[string]*contextGroup{}
	for _, set := range j.process.Contexts {
		for _, v := range set.Variables {
			j.paramNames[strings.ToLower(paramName(v.Name))] = true
			if group := j.groups[v.Group]; group != nil && (included[group.name] != nil || j.fits(group, v.Group)) {
				included[group.name] = group
			} else {
				own.add(set.Name, v)
			}
		}
	}
	if len(environments) == 1 {
		j.declare(j.params, own.sets[defaults.Name])
	} else if len(own.sets) > 0 {
		included[own.name] = own
	}
	for _, name := range slices.Sorted(maps.Keys(included)) {
		j.include(fmt.Sprintf("shared/contexts/%s/%s.yaml", selector, name))
		for _, environment := range environments {
			params := newObject()
			j.declare(params, included[name].sets[environment])
			j.files[fmt.Sprintf("shared/contexts/%s/%s.yaml", environmentName(environment),
				name)] = newObject("params", params.Node)
		}
	}
}

func environmentName(name string) string { return cmp.Or(plainName(name), "Default") }

// mayBeEmpty reports whether a variable has no value in some environment.
func (j *job) mayBeEmpty(name string) bool {
	return slices.ContainsFunc(j.process.Contexts, func(set contextSet) bool {
		return slices.ContainsFunc(set.Variables, func(v variable) bool { return paramName(v.Name) == name && v.text() == "" })
	})
}

// parameter returns a parameter as a value of a Java type. One without a value is null, unless it is a string.
func parameter(name string, kind java.Type, mayBeEmpty bool) java.Value {
	v := java.Value{SQL: ":" + name, Type: kind, Changes: java.EachRun, Boxed: true}
	switch {
	case kind == java.String || kind == java.Char || kind == java.Object:
	case mayBeEmpty:
		v.SQL, v.Nullable = "CAST(nullif(string("+v.SQL+"), '') AS "+kind.SQL()+")", true
	case kind != java.Int && kind != java.Boolean:
		v.SQL = "CAST(" + v.SQL + " AS " + kind.SQL() + ")"
	}
	return v
}
