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
	// temporary says that it may make a temporary table.
	temporary bool
	from      *components.Expr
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
			temporary := slices.ContainsFunc(words, func(word string) bool { return lower(word) == "temporary" })
			commits := slices.Contains(s.Commits, verb) && lower(words[1]) != "temporary"
			statements = append(statements, statement{q, verb, commits, slices.Contains(s.Reports, verb), temporary, setting})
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
