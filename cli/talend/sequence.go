package talend

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// sequence numbers the rows of a flow. Talend has one counter for each name in the whole job, and takes the start only the
// first time. So where several subjobs use a name, each leaves its last number in a file, from which the later ones go on.
func (s *step) sequence(in *flow, name string, start, increment java.Value) (java.Value, error) {
	switch {
	case s.counted[name]:
		return java.Value{}, fmt.Errorf("the sequence %q also counts elsewhere in this subjob; compute it once, or use "+
			"row_number() here", name)
	case len(s.bound) > 0:
		return java.Value{}, errors.New("a sequence goes on from one turn of a loop to the next; read all files with one " +
			"glob, and use row_number()")
	}
	s.counted[name] = true
	notes := s.notes
	s.notes = nil
	first := start.SQL
	for _, file := range s.counters[name] {
		last := s.taken.claim(plainName(name) + "_so_far")
		delete(s.taken, strings.ToLower(last))
		s.note("The sequence goes on from where an earlier subjob has left it.")
		table := s.add(last, "file_input", flow{}, "path", file, "schema", newObject("last", "int"))
		s.read[table] = true
		*in = s.then(*in, last+"_added", "lookup", "with", table, "columns", newObject(last, "last"))
		in.columns = append(slices.Clip(in.columns), column{Name: last})
		first = "coalesce(" + java.Sum(last, increment.SQL) + ", " + first + ")"
	}
	numbered := func(count string) string {
		if increment.SQL != "1" {
			return java.Sum(first, "("+count+" - 1) * "+"("+increment.SQL+")")
		}
		return java.Sum(count, java.Sum(first, "-1"))
	}
	if len(s.counters[name])+1 < s.sequenceUses(name) {
		file := fmt.Sprintf("%swork/%s.%s_%d.jsonl", s.up, s.job.name, plainName(name), len(s.counters[name])+1)
		s.counters[name] = append(s.counters[name], file)
		starts := s.then(*in, plainName(name)+"_start", "map", "columns", newObject("start", first))
		last := s.then(starts, plainName(name)+"_last", "aggregate", "columns",
			newObject("last", "int(first(start) + (count(*) - 1) * ("+increment.SQL+"))"))
		s.add(plainName(name)+"_kept", "file_output", last, "path", file, "allow_empty", true)
	}
	s.notes = notes
	if start.Changes != java.Never && !strings.Contains(start.SQL, ":") {
		s.note("Talend took the start from the first row only. It is the same for all as long as its lookup has one row.")
	}
	return java.Value{SQL: "int(" + numbered("row_number()") + ")"}, nil
}

// sequenceUses counts the expressions of the job that use a sequence.
func (j *job) sequenceUses(name string) (uses int) {
	for _, n := range j.process.Nodes {
		var sources []string
		for _, table := range slices.Concat(n.Mapper.Variables, n.Mapper.Outputs) {
			for _, entry := range table.Entries {
				sources = append(sources, entry.Expression)
			}
		}
		if n.Kind == "tRowGenerator" {
			for _, row := range n.rows("VALUES") {
				sources = append(sources, row["ARRAY"])
			}
		}
		for _, source := range sources {
			if strings.Contains(strings.Join(strings.Fields(source), ""), `sequence("`+name+`"`) {
				uses++
			}
		}
	}
	return uses
}
