package postgres

import (
	"fmt"
	"slices"
	"strings"
)

// checkNoCascade refuses to replace rows whose deletion would change a table that the job does not replace.
// It waits until every output of the load has been described.
func (l *sharedLoad) checkNoCascade() error {
	if slices.ContainsFunc(l.outputs, func(o *Output) bool { return o.facts == nil }) {
		return nil
	}
	for _, o := range l.replacing(func(*Output) bool { return true }) {
		for _, r := range o.facts.referrers {
			if r.cascades && l.replacing(func(other *Output) bool { return other.holds(r.oid) }) == nil {
				return fmt.Errorf("to replace the rows of %s would change those of %s, by its foreign key's ON DELETE; "+
					"use mode: upsert, or replace both in one job", o.table, r.name)
			}
		}
	}
	return nil
}

// replacing returns the outputs with mode replace that pass a test.
func (l *sharedLoad) replacing(test func(*Output) bool) (outputs []*Output) {
	for _, o := range l.outputs {
		if o.Mode == "replace" && test(o) {
			outputs = append(outputs, o)
		}
	}
	return outputs
}

// holds reports whether the rows of the table with that oid are among the output's.
func (o *Output) holds(oid string) bool { return slices.Contains(o.facts.family, oid) }

func (o *Output) overlaps(other *Output) bool {
	return o.table == other.table || slices.ContainsFunc(other.facts.family, o.holds)
}

// emptyBefore returns the SQL that deletes what must go before an output's first row: the earlier rows of
// its table, if any output replaces those, and of the replaced tables that refer to them. It is one statement,
// so that foreign keys are checked only when all are gone. Unlike TRUNCATE, it lets others read them until the commit.
func (l *sharedLoad) emptyBefore(o *Output) (statements string) {
	var deletions []string
	for due := l.replacing(o.overlaps); len(due) > 0; due = due[1:] {
		next := due[0]
		if slices.Contains(l.emptied, next) {
			continue
		}
		l.emptied = append(l.emptied, next)
		statements += next.create + "LOCK TABLE " + next.table + " IN EXCLUSIVE MODE;"
		deletions = append(deletions, "DELETE FROM "+next.table)
		for _, r := range next.facts.referrers {
			due = append(due, l.replacing(func(other *Output) bool { return other.holds(r.oid) })...)
		}
	}
	if len(deletions) == 0 {
		return ""
	}
	var others []string
	for i, deletion := range deletions[1:] {
		others = append(others, fmt.Sprintf("jobrun_%d AS (%s)", i, deletion))
	}
	if others != nil {
		statements += "WITH " + strings.Join(others, ", ") + " "
	}
	return statements + deletions[0] + ";"
}

// checkRefilled refuses to commit if a table was emptied for another's sake, and its own output then had nothing to write.
func (l *sharedLoad) checkRefilled() error {
	for _, o := range l.emptied {
		if !slices.ContainsFunc(l.prepared, func(table *tableLoad) bool { return table.output == o }) {
			return fmt.Errorf("table %s can only be replaced together with the job's others, but %s got no new rows", o.table, o.name)
		}
	}
	return nil
}
