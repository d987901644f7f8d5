package sqlite

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	codes "modernc.org/sqlite/lib"

	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// transaction is an open transaction. With no network on the way, a commit that fails has not happened.
type transaction struct {
	session *session
	writers []*writer
}

func (t *target) Begin(ctx context.Context, s sqldb.Session) (sqldb.Transaction, error) {
	if slices.ContainsFunc(t.Together(), func(d *sqldb.Destination) bool { return d.IsReadLater }) {
		// Without a write-ahead log, changed pages that leave memory lock the job's own inputs out until the commit.
		mode, err := sqldb.List(ctx, s, sqldb.SQL("PRAGMA journal_mode"))
		if err == nil && mode[0] != "wal" {
			err = sqldb.ExecAll(ctx, s, "PRAGMA main.cache_spill = 2000000000")
		}
		if err != nil {
			return nil, err
		}
	}
	if err := sqldb.ExecAll(ctx, s, syntax.Begin); err != nil {
		return nil, err
	}
	return &transaction{session: s.(*session)}, nil
}

func (t *transaction) Exec(ctx context.Context, statements ...sqldb.Query) error {
	return sqldb.ExecAtomically(ctx, t.session, statements)
}

func (t *transaction) Commit(ctx context.Context) error                     { return t.session.Commit(ctx) }
func (*transaction) InDoubt() bool                                          { return false }
func (*transaction) Committed(context.Context, sqldb.Session) (bool, error) { return false, nil }

// ticket names a row that a transaction has inserted. If the table has it, with that rowid, the transaction has committed.
type ticket struct {
	// Query selects the row, and Digest sums up its values.
	Query  string `json:"query"`
	Digest string `json:"digest"`
}

// Prepare gives no ticket if the transaction could have deleted an equal row first, or if its tables have no rowids.
func (t *transaction) Prepare(ctx context.Context) ([]byte, error) {
	for _, w := range t.writers {
		mayDelete := func(other *writer) bool {
			return other.target.RunsSQL() || other.target.table.Name == w.target.table.Name && other.target.Mode != sqldb.Insert
		}
		if w.last == nil || slices.ContainsFunc(t.writers, mayDelete) {
			continue
		}
		names, _ := w.target.Names(w.target.table)
		query := fmt.Sprintf("SELECT +%s FROM %s WHERE _rowid_ = %d", strings.Join(names, ", +"), w.target.table.Name, *w.last)
		digest, err := t.session.digest(ctx, query)
		if err != nil {
			return nil, err
		}
		if digest != "" {
			return json.Marshal(ticket{query, digest})
		}
	}
	return nil, nil
}

// Resolve implements [sqldb.Database].
func (database) Resolve(ctx context.Context, s sqldb.Session, stored []byte) (bool, error) {
	var earlier ticket
	if err := json.Unmarshal(stored, &earlier); err != nil {
		return false, err
	}
	digest, err := s.(*session).digest(ctx, earlier.Query)
	return digest == earlier.Digest, err
}

// digest returns nothing if the row is not there, or its table, a column or the file.
func (s *session) digest(ctx context.Context, query string) (string, error) {
	rows, err := sqldb.Rows(ctx, s, sqldb.SQL(query))
	if is(err, codes.SQLITE_ERROR) || errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	if rows == nil {
		return "", err
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", rows))), err
}
