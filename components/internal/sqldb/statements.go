package sqldb

import (
	"context"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// changesRows has the first words of the statements that change rows.
var changesRows = []string{"insert", "update", "delete", "merge", "replace", "with"}

// statement is one that the user wrote.
type statement struct {
	Query
	// verb is its first word, in lower case.
	verb string
	// commits says that it cannot be part of a transaction.
	commits bool
	// reports says that it gives its errors as rows.
	reports bool
	from    *components.Expr
}

// planStatements binds the statements of some settings, each of which may hold several.
func (s *Syntax) planStatements(p *components.Plan, settings []components.Expr) (statements []statement) {
	for i := range settings {
		setting := &settings[i]
		for _, tokens := range s.split(setting.Text) {
			q, err := s.bind(tokens, p.Job.Params)
			words := append(slices.DeleteFunc(tokens, isBlank), "")
			verb := lower(words[0])
			if slices.Contains([]string{"begin", "start", "commit", "end", "rollback", "abort", "xa"}, verb) {
				err = fmt.Errorf("jobrun begins and ends the transaction itself, so leave out %s", words[0])
			}
			if err != nil {
				p.Faults = append(p.Faults, components.Fault{At: setting.At, Err: err})
			}
			commits := slices.Contains(s.Commits, verb) && lower(words[1]) != "temporary"
			statements = append(statements, statement{q, verb, commits, slices.Contains(s.Reports, verb), setting})
		}
	}
	return statements
}

// refuseCommits reports the statements that would end a transaction.
func refuseCommits(p *components.Plan, statements []statement) {
	for _, s := range statements {
		if s.commits {
			err := fmt.Errorf("on this database, %s cannot be part of a transaction; give it an sql subjob of its own", s.verb)
			p.Faults = append(p.Faults, components.Fault{At: s.from.At, Err: err})
		}
	}
}

// PlanStatements checks statements, and returns the function that runs them in one transaction and counts the rows that
// they change. Its error is passing only if nothing can have been committed. After an error the session must be closed.
func (s *Syntax) PlanStatements(p *components.Plan, settings []components.Expr) func(context.Context, components.Conn) (int64, error) {
	statements := s.planStatements(p, settings)
	// Which other statements a transaction refuses depends on more than their first word, so one that is alone gets none.
	alone := len(statements) == 1 && !slices.Contains(changesRows, statements[0].verb) ||
		!slices.ContainsFunc(statements, func(s statement) bool { return !s.commits })
	if alone {
		return func(ctx context.Context, conn components.Conn) (int64, error) {
			if err := ExecAll(ctx, conn.(Session), "SELECT 1"); err != nil { // the session may have been lost while idle
				return 0, err
			}
			changed, err := execStatements(ctx, conn.(Session), statements)
			return changed, noRetry(err)
		}
	}
	refuseCommits(p, statements)
	return func(ctx context.Context, conn components.Conn) (int64, error) {
		session := conn.(Session)
		if err := ExecAll(ctx, session, s.Begin); err != nil {
			return 0, err
		}
		changed, err := execStatements(ctx, session, statements)
		if err != nil {
			return 0, err
		}
		return changed, noRetry(session.Commit(ctx))
	}
}

func execStatements(ctx context.Context, session Session, statements []statement) (total int64, _ error) {
	for i, s := range statements {
		changed, err := s.exec(ctx, session)
		if err != nil && len(statements) > 1 {
			err = fmt.Errorf("statement %d: %w", i+1, err)
		}
		if err != nil {
			return 0, err
		}
		if slices.Contains(changesRows, s.verb) { // after any other, SQLite repeats its last count
			total += changed
		}
	}
	return total, nil
}

func (s statement) exec(ctx context.Context, session Session) (changed int64, _ error) {
	if !s.reports {
		return session.Exec(ctx, s.Query)
	}
	rows, err := Rows(ctx, session, s.Query)
	for _, row := range rows {
		if len(row) == 4 && lower(row[2]) == "error" {
			return 0, fmt.Errorf("%s %s: %s", s.verb, row[0], row[3])
		}
	}
	return 0, err
}

// noRetry is for an error after which work may have been committed.
func noRetry(err error) error {
	if components.IsPassing(err) {
		return fmt.Errorf("the SQL may or may not have taken effect, so it is not tried again: %s", err.Error())
	}
	return err
}
