package jobfile

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/schema"
)

// sharedSections are the keys that an included file gives to the job.
var sharedSections = []string{"params", "schemas", "connections"}

// file is one of those that make up a job. Their lines are numbered through, so that a node's line tells its file.
type file struct {
	path, dir string
	// before is the number of lines in the files that were read earlier.
	before int
}

func (l *loader) fileAt(line int) file {
	found := l.files[0]
	for _, f := range l.files {
		if f.before < line {
			found = f
		}
	}
	return found
}

// include adds the entries of the files that a mapping names. Its own entries win, and then those of the last file.
// The chain has the files that led here.
func (l *loader) include(root *yaml.Node, chain []string) {
	list := lookup(root, "include")
	if list == nil || isEmpty(list) {
		return
	}
	l.declareParams(root)
	var included []*yaml.Node
	for _, item := range items(list) {
		name, ok := l.text(&entry{}, item)
		if !ok {
			continue
		}
		if other := l.readIncluded(item, absolute(l.fileAt(item.Line).dir, name), chain); other != nil {
			included = append(included, other)
		}
	}
	for _, other := range slices.Backward(included) {
		for _, key := range sharedSections {
			addMissing(root, key, l.section(other, key))
		}
	}
}

func (l *loader) readIncluded(at *yaml.Node, path string, chain []string) *yaml.Node {
	path = resolved(path)
	if slices.Contains(chain, path) {
		l.fault(at, "the includes form a cycle: %s", strings.Join(append(chain[slices.Index(chain, path):], path), " -> "))
		return nil
	}
	// As a variable, the file counts towards the limit on a job's size, and reaches other machines with the job.
	text, err := l.expand("${file:" + path + "}")
	if err != nil {
		l.fault(at, "cannot include this file: %v", err)
		return nil
	}
	shown := path
	if relative, err := filepath.Rel(l.workingDir, path); err == nil && filepath.IsLocal(relative) {
		shown = relative
	}
	own := &loader{path: shown, normalized: map[*yaml.Node]*yaml.Node{}}
	root := own.parse([]byte(text + "\n"))
	from := file{shown, filepath.Dir(path), len(l.lines)}
	l.files, l.lines = append(l.files, from), append(l.lines, own.lines...)
	for _, fault := range own.faults {
		fault.Line += from.before
		l.faults = append(l.faults, fault)
	}
	if root == nil {
		return nil
	}
	from.adopt(root, map[*yaml.Node]bool{})
	if root.Kind != yaml.MappingNode {
		l.fault(root, "an included file is a mapping with params, schemas or connections")
	}
	allowed := append([]string{"include"}, sharedSections...)
	for key := range pairs(root) {
		if !slices.Contains(allowed, key.Value) {
			l.fault(key, "%v", schema.Unknown("key of an included file", key.Value, allowed))
		}
	}
	l.include(root, append(slices.Clip(chain), path))
	return root
}

var relativeFile = regexp.MustCompile(`(^|[^$])\$\{file:([^/}])`)

// adopt gives a file's nodes their lines within the whole job, and makes each ${file:...} start at that file's folder.
func (f file) adopt(node *yaml.Node, seen map[*yaml.Node]bool) {
	if seen[node] {
		return
	}
	seen[node] = true
	node.Line += f.before
	node.Value = relativeFile.ReplaceAllString(node.Value, "${1}$${file:"+strings.ReplaceAll(f.dir, "$", "$$")+"/${2}")
	for _, child := range node.Content {
		f.adopt(child, seen)
	}
}

// addMissing adds to a section of root the entries that it lacks, or has without a value.
func addMissing(root *yaml.Node, key string, entries *yaml.Node) {
	if entries == nil {
		return
	}
	merged := mappingAt(entries)
	if own := lookup(root, key); own != nil && own.Kind == yaml.MappingNode {
		merged.Content = slices.Clone(own.Content)
	} else if own != nil && !isNull(own) {
		return
	}
	for name, value := range pairs(entries) {
		if own := lookup(merged, name.Value); own == nil || isNull(own) {
			set(merged, name, value)
		}
	}
	set(root, scalarAt(entries, key), merged)
}

// set gives a mapping's key a value, in place of any that it has.
func set(mapping, key, value *yaml.Node) {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key.Value {
			mapping.Content[i+1] = value
			return
		}
	}
	mapping.Content = append(mapping.Content, key, value)
}
