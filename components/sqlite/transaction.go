package sqlite

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	codes "modernc.org/sqlite/lib"

	"github.com/jobrun/jobrun/components"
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

// BeginScript implements [sqldb.Database].
func (database) BeginScript(ctx context.Context, s sqldb.Session, _ *components.Run, _ bool) (sqldb.Transaction, error) {
	if err := sqldb.ExecAll(ctx, s, syntax.Begin); err != nil {
		return nil, err
	}
	return &transaction{session: s.(*session)}, nil
}

// ticket names something that the file has only if a transaction has committed: a row that it has inserted, or else a schema version.
type ticket struct {
	// Query selects the row by its rowid, and Digest sums up its values.
	Query  string `json:"query,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Before and After are the schema versions without and with the transaction.
	Before int32 `json:"before,omitempty"`
	After  int32 `json:"after,omitempty"`
}

// versionGap is the least by which a ticket raises the schema version, which any other change of the schema raises by one.
const versionGap = 1 << 10

// Prepare names no row if the transaction could have deleted an equal one first, or if its tables have no rowids.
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
			return json.Marshal(ticket{Query: query, Digest: digest})
		}
	}
	if len(t.writers) > 0 && t.writers[0].target.Stream { // for each batch, that would keep other programs reading the schema
		return nil, nil
	}
	return t.raiseVersion(ctx)
}

// raiseVersion marks the file in the one place that is part of a transaction and not the user's. All that SQLite makes of
// a new version is to prepare statements again. The step is random, so that another job's is not taken for it.
func (t *transaction) raiseVersion(ctx context.Context) ([]byte, error) {
	before, err := t.session.schemaVersion(ctx)
	if err != nil {
		return nil, err
	}
	after := (before + versionGap*(1+rand.Int32N(1<<10))) & math.MaxInt32
	if err := sqldb.ExecAll(ctx, t.session, fmt.Sprint("PRAGMA main.schema_version = ", after)); err != nil {
		return nil, err
	}
	return json.Marshal(ticket{Before: before, After: after})
}

func (s *session) schemaVersion(ctx context.Context) (int32, error) {
	found, err := sqldb.List(ctx, s, sqldb.SQL("PRAGMA main.schema_version"))
	if err != nil {
		return 0, err
	}
	version, err := strconv.ParseInt(found[0], 10, 32)
	return int32(version), err
}

func (t ticket) resolveByVersion(ctx context.Context, s *session) (bool, error) {
	now, err := s.schemaVersion(ctx)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case now >= t.After && now-t.After < versionGap/2:
		return true, nil
	case max(now-t.Before, t.Before-now) < versionGap/2: // Before counts the transaction's own changes of the schema
		return false, nil
	}
	return false, sqldb.ErrCannotTell
}

// Resolve implements [sqldb.Database].
func (database) Resolve(ctx context.Context, s sqldb.Session, stored []byte) (bool, error) {
	var earlier ticket
	if err := json.Unmarshal(stored, &earlier); err != nil {
		return false, err
	}
	if earlier.Query == "" {
		return earlier.resolveByVersion(ctx, s.(*session))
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
