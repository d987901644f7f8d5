package sqldb

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// checkNoCascade refuses to replace rows whose deletion would change a table that the job does not replace.
// It waits until every output of the load has been described.
func (l *sharedLoad) checkNoCascade() error {
	if slices.ContainsFunc(l.outputs, func(o *Output) bool { return o.table == nil }) {
		return nil
	}
	for _, o := range l.replacing(func(*Output) bool { return true }) {
		for _, r := range o.table.Referrers {
			if r.Cascades && l.replacing(func(other *Output) bool { return other.Where == nil && other.holds(r.ID) }) == nil {
				return fmt.Errorf("to replace the rows of %s would change those of %s, by its foreign key's ON DELETE; "+
					"use mode: upsert, or replace both in one job", o.table.Name, r.Name)
			}
		}
	}
	return nil
}

// replacing returns the outputs with mode replace that pass a test.
func (l *sharedLoad) replacing(test func(*Output) bool) (outputs []*Output) {
	for _, o := range l.outputs {
		if o.Mode == Replace && test(o) {
			outputs = append(outputs, o)
		}
	}
	return outputs
}

// holds reports whether the rows of the table with that id are among the output's.
func (o *Output) holds(id string) bool { return slices.Contains(o.table.Family, id) }

func (o *Output) overlaps(other *Output) bool {
	return o.table.Name == other.table.Name || slices.ContainsFunc(other.table.Family, o.holds)
}

// emptyBefore deletes what must go before an output's first row: the earlier rows of its table, if any output replaces
// those, and of the replaced tables that refer to them. Unlike TRUNCATE, it lets others read them until the commit.
func (l *sharedLoad) emptyBefore(ctx context.Context, o *Output) error {
	var statements []Query
	var deletions []string
	for due := l.replacing(o.overlaps); len(due) > 0; due = due[1:] {
		next := due[0]
		if slices.Contains(l.emptied, next) {
			continue
		}
		l.emptied = append(l.emptied, next)
		if next != o {
			statements = append(statements, next.table.Create...)
		}
		statements = append(statements, next.table.Lock...)
		deletion := "DELETE FROM " + next.table.Name
		if next.Where != nil {
			deletion += " WHERE (" + next.Where.Text + "\n)"
		}
		deletions = append(deletions, deletion)
		for _, r := range next.table.Referrers {
			due = append(due, l.replacing(func(other *Output) bool { return other.holds(r.ID) })...)
		}
	}
	syntax := o.destination.syntax
	if syntax.AtOnce != nil && deletions != nil {
		deletions = []string{syntax.AtOnce(deletions)}
	}
	for _, deletion := range slices.Backward(deletions) { // a child's rows before its parent's
		bound, err := syntax.Bind(deletion, o.params)
		if err != nil {
			return err
		}
		statements = append(statements, bound)
	}
	return l.open.Exec(ctx, statements...)
}

// checkWithinWhere refuses rows that do not meet where, since the next run would add them again without deleting them.
// The earlier rows that met it are gone by now.
func (t *tableLoad) checkWithinWhere(ctx context.Context) error {
	o := t.output
	if o.Where == nil {
		return nil
	}
	// After a refused row, PostgreSQL answers no query until the transaction's Exec has taken that statement back.
	if err := o.load.open.Exec(ctx, SQL("SELECT 1")); err != nil {
		return err
	}
	count, _ := o.destination.syntax.Bind("SELECT count(*) FROM "+o.table.Name+" WHERE ("+o.Where.Text+"\n)", o.params) // as planned
	found, err := List(ctx, o.load.session, count)
	if err != nil {
		return err
	}
	within, err := strconv.Atoi(found[0])
	if err != nil || within >= t.written() {
		return err
	}
	return fmt.Errorf("where does not hold for %d of the %d rows for table %s, which a second run would double, "+
		"so nothing was written; filter those rows out, or widen where (to delete other rows, use insert with before)",
		t.written()-within, t.written(), o.table.Name)
}

// checkRefilled refuses to commit if a table was emptied for another's sake, and its own output then had nothing to write.
func (l *sharedLoad) checkRefilled() error {
	for _, o := range l.emptied {
		if !slices.ContainsFunc(l.prepared, func(table *tableLoad) bool { return table.output == o }) {
			return fmt.Errorf("table %s can only be replaced together with the job's others, but %s got no new rows", o.table.Name, o.name)
		}
	}
	return nil
}
