package subjob

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jobrun/jobrun/executor/jobfile"
)

// findSecrets returns the columns of a query's rows that are not to be stored.
func (r *Runner) findSecrets(rows []Bindings) (names []string) {
	for _, row := range rows {
		for name, value := range row {
			if !slices.Contains(names, name) && r.IsSecret(name, value.Text) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// recallSecrets runs a subjob's query again for the columns that were not stored. The others keep their values.
func (r *Runner) recallSecrets(ctx context.Context, outline jobfile.Outline, bound Bindings) error {
	p := r.Progress
	names, left := p.withheld[outline.Name], p.items[outline.Name][len(p.done[outline.Name]):]
	isLoop := outline.Kind != jobfile.KindQuery
	if names == nil || isLoop && len(left) == 0 {
		return nil
	}
	turn := Turn{Outline: outline, Selection: jobfile.Selection{Name: outline.Name, Body: !isLoop, Bound: bound}}
	graph, err := r.Load(turn.Selection)
	if err != nil {
		return err
	}
	query := find[queryRows](graph)
	if query == nil {
		return fmt.Errorf("its query gave %s, which is secret and was not stored; keep the query until this run has finished", names[0])
	}
	turn.Kind, turn.Graph = jobfile.KindQuery, graph
	if _, err := r.Run(ctx, turn); err != nil {
		return err
	}
	switch {
	case isLoop:
		return completeItems(p.items[outline.Name], len(left), query.rows, names)
	case len(query.rows) != 1:
		return notOneRow(query.rows)
	}
	for _, name := range names {
		p.bound[name] = query.rows[0][name]
	}
	return nil
}

// completeItems gives each item the secrets of the row that has its other values. Only the last few still need them.
func completeItems(items []Bindings, needed int, rows []Bindings, names []string) error {
	byRest := map[string][]Bindings{}
	for _, row := range rows {
		rest := SumOf(without(row, names))
		byRest[rest] = append(byRest[rest], row)
	}
	for i, item := range items {
		rest := SumOf(item)
		if found := byRest[rest]; len(found) > 0 {
			maps.Copy(item, found[0])
			byRest[rest] = found[1:]
		} else if i >= len(items)-needed {
			return describe(item, fmt.Errorf("the query no longer gives this row, whose %s is secret and was not stored; "+
				"bring the row back until this run has finished", names[0]))
		}
	}
	return nil
}
