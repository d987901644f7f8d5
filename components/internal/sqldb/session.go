package sqldb

import (
	"context"

	"github.com/jobrun/jobrun/components"
)

// Session is a pooled connection. The errors that a retry can mend are [components.Passing].
type Session interface {
	components.Conn
	// Exec runs one statement, and returns the number of rows that it changed.
	Exec(ctx context.Context, q Query) (int64, error)
	// Each calls visit with the text of each row's values, which is valid only during the call. A null is nil.
	Each(ctx context.Context, q Query, visit func(values [][]byte) error) error
	// Commit ends the open transaction.
	Commit(ctx context.Context) error
}

// Rows returns the rows of a query, with a null as the empty text.
func Rows(ctx context.Context, session Session, q Query) (rows [][]string, err error) {
	err = session.Each(ctx, q, func(values [][]byte) error {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// List returns the first value of each row.
func List(ctx context.Context, session Session, q Query) (list []string, err error) {
	err = session.Each(ctx, q, func(values [][]byte) error {
		list = append(list, string(values[0]))
		return nil
	})
	return list, err
}

// ExecAll runs statements that take no parameters, and stops at the first that fails.
func ExecAll(ctx context.Context, session Session, statements ...string) error {
	for _, statement := range statements {
		if _, err := session.Exec(ctx, SQL(statement)); err != nil {
			return err
		}
	}
	return nil
}
