// Package talend turns the jobs of a Talend project into jobrun's.
//
// A project's items are read (project.go, item.go), and each job is translated on its own (job.go). Its triggers and
// loops become subjobs (subjobs.go, loops.go, actions.go), and each group of components that pass rows becomes a graph
// (graph.go), through a table with a function for each kind of component. Contexts, connections, schemas and absolute paths
// go into files that the jobs share (contexts.go, shared.go). The package java translates the expressions.
//
// A function that meets something without a counterpart calls refuse. The component then stays in the job with a todo,
// at which `jobrun check` fails.
package talend

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Result is a translated project.
type Result struct {
	Jobs []*Job
	// Files has the text of each file, by its path within the folder that takes them.
	Files map[string][]byte
	// Secrets are the environment variables from which the jobs take their passwords.
	Secrets []string
	// Deleted has the names of the jobs that lie in Talend's recycle bin, which are left out.
	Deleted []string
}

// Job tells what has become of one job.
type Job struct {
	Name, File string
	// Todo lists what is left to do. It is empty if all was translated.
	Todo []string

	calls []*item
}

type project struct {
	jobs []*item
	// groups has the project's contexts by their id.
	groups map[string]*contextGroup
	// routines has the source of each of the project's own classes.
	routines map[string]string
	shared
	files map[string]object
}

// Import translates a project's folder, an exported zip or one .item file.
func Import(source string) (*Result, error) {
	items, err := readItems(source)
	if err != nil {
		return nil, err
	}
	p, result, taken := newProject(), &Result{Files: map[string][]byte{}}, names{}
	for _, it := range items {
		switch {
		case it.routines != "" && !it.deleted:
			p.routines[it.label] = it.routines
		case it.process == nil && it.err == nil:
		case it.deleted:
			result.Deleted = append(result.Deleted, it.label)
		default:
			it.name = cmp.Or(plainName(it.label), "job")
			it.name = taken.claim(it.name, plainName(path.Base(path.Dir(it.path))+"_"+it.name))
			p.jobs = append(p.jobs, it)
		}
	}
	if len(p.jobs) == 0 {
		return nil, fmt.Errorf("%s has no Talend job; those are .item files in a project's folder process", source)
	}
	p.survey()
	p.groupContexts(items)
	p.findSharedSchemas()
	for _, it := range p.jobs {
		result.Jobs = append(result.Jobs, p.translate(it))
	}
	p.blameCallers(result.Jobs)
	for _, job := range result.Jobs {
		job.calls = nil // which would keep the whole project in memory
	}
	for name, root := range p.files {
		result.Files[name], err = render(root)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	result.Secrets = secretsIn(result.Files)
	return result, nil
}

func secretsIn(files map[string][]byte) (found []string) {
	for _, text := range files {
		for _, match := range pattern(`\$\{env:(\w+)`).FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// blameCallers notes for each job that is ready in itself whether it runs one that is not.
func (p *project) blameCallers(jobs []*Job) {
	for changed := true; changed; {
		changed = false
		for _, caller := range jobs {
			for _, callee := range caller.calls {
				if len(caller.Todo) == 0 && len(jobs[slices.Index(p.jobs, callee)].Todo) > 0 {
					caller.Todo, changed = []string{"it runs " + callee.name + ", which needs work"}, true
				}
			}
		}
	}
}

// Write puts the files into a folder. It writes none if one of them is there already, or a link leads out of the folder.
func (r *Result) Write(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	paths := slices.Sorted(maps.Keys(r.Files))
	for _, name := range paths {
		if _, err := root.Lstat(name); err == nil {
			return fmt.Errorf("%s exists, and nothing is overwritten; choose another folder with --out", filepath.Join(folder,
				name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range paths {
		if err := create(root, name, r.Files[name]); err != nil {
			return err
		}
	}
	return nil
}

func create(root *os.Root, name string, content []byte) error {
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

type refusal string

// refuse gives up on the component at hand. The text says why, and what to do.
func refuse(format string, args ...any) { panic(refusal(fmt.Sprintf(format, args...))) }

// attempt returns the advice with which a translation was refused, or nothing.
func attempt(translate func()) (advice string) {
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case refusal:
			advice = strings.Join(strings.Fields(string(fault)), " ")
		default: // one odd component must not stop the import of a whole project
			advice = fmt.Sprintf("it has a shape that the import does not expect (%v); write it anew", fault)
		}
	}()
	translate()
	return ""
}

// must refuses if Java could not be translated.
func must[T any](value T, err error) T {
	if err != nil {
		refuse("%v", err)
	}
	return value
}
