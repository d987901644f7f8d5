package mysql

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// ticket is all that it takes to commit a prepared transaction. A server forgets one that has ended, whether jobrun has
// committed it or someone has rolled it back, so the ticket also has what tells those apart.
type ticket struct {
	XID       string     `json:"xid"`
	Server    string     `json:"server"`
	Tables    []renaming `json:"tables"`
	Rollbacks rollbacks  `json:"rollbacks"`
	Witness   witness    `json:"witness,omitzero"`
}

// rollbacks counts the XA ROLLBACK statements that a server has had since it started.
type rollbacks struct {
	Count int64 `json:"count"`
	// Started is the Unix time of that start.
	Started int64 `json:"started"`
}

// witness is a row that a transaction has added.
type witness struct {
	// Query gives a row if the table has it.
	Query string `json:"query"`
	// IsNew says that the table had no such row before. Behind a stream that is assumed, since a job's own outputs roll back
	// what a kill has left, which would leave each other's commits in doubt.
	IsNew bool `json:"is_new"`
}

// limited has the server give up on the query in half the time that is left. Each server reads one of the comments.
func (w witness) limited(ctx context.Context) sqldb.Query {
	deadline, _ := ctx.Deadline()
	limit := max(time.Until(deadline)/2, time.Millisecond)
	return sqldb.SQL(fmt.Sprintf("/*M! SET STATEMENT max_statement_time = %.3f FOR */ SELECT /*+ MAX_EXECUTION_TIME(%d) */%s",
		limit.Seconds(), limit.Milliseconds(), strings.TrimPrefix(w.Query, "SELECT")))
}

func (t *transaction) newTicket(ctx context.Context) (made ticket, err error) {
	made = ticket{XID: t.xid, Server: t.session.server}
	for _, w := range t.writers {
		made.Tables = append(made.Tables, w.renaming)
		if found := w.witness(); found.Query != "" && !made.Witness.IsNew {
			made.Witness = found
		}
	}
	made.Rollbacks, err = t.session.countRollbacks(ctx)
	return made, err
}

// comparableKinds has the kinds of column whose values equal the text that was written, and longestWitness bounds that text.
var comparableKinds = []string{
	"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "date", "datetime", "timestamp", "time", "year",
	"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "binary", "varbinary",
}

const longestWitness = 1 << 10

func (w *writer) witness() witness {
	if w.last == nil || w.Keyed() {
		return witness{}
	}
	if w.Mode == sqldb.Recreate {
		return witness{Query: "SELECT 1 FROM " + w.into + " LIMIT 1", IsNew: true}
	}
	conditions, keys := []string{"TRUE"}, 0
	for i, value := range sqldb.Values(w.last) {
		isKey := slices.Contains(w.ownKey, i)
		compares := value != nil && len(value) <= longestWitness && slices.Contains(comparableKinds, w.columns[i].kind)
		if !compares || w.ownKey != nil && !isKey {
			continue
		}
		literal := "'" + string(value) + "'"
		if w.wrappers[i] != "" {
			literal = fmt.Sprintf(w.wrappers[i], literal)
		}
		conditions = append(conditions, w.names[i]+" = "+literal)
		if isKey {
			keys++
		}
	}
	return witness{
		Query: fmt.Sprintf("SELECT 1 FROM %s WHERE %s LIMIT 1", w.into, strings.Join(conditions, " AND ")),
		IsNew: w.Stream || w.Mode == sqldb.Insert && keys > 0 && keys == len(w.ownKey) && !w.RunsSQL(),
	}
}

func (s *session) countRollbacks(ctx context.Context) (counted rollbacks, _ error) {
	status, err := sqldb.Rows(ctx, s, sqldb.SQL("SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_xa_rollback', 'Uptime')"))
	if err != nil {
		return counted, err
	}
	now, err := sqldb.List(ctx, s, sqldb.SQL("SELECT UNIX_TIMESTAMP()"))
	if err != nil {
		return counted, err
	}
	counted.Started, err = strconv.ParseInt(now[0], 10, 64)
	for _, row := range status {
		value, _ := strconv.ParseInt(row[1], 10, 64) // both are counters
		if row[0] == "Uptime" {
			counted.Started -= value
		} else {
			counted.Count = value
		}
	}
	return counted, err
}

// Resolve implements [sqldb.Database]. A ticket is stored only for a prepared transaction, so it can be committed if it is there.
func (d database) Resolve(ctx context.Context, s sqldb.Session, stored []byte) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, d.connection.ResponseTimeout)
	defer cancel()
	var earlier ticket
	if err := json.Unmarshal(stored, &earlier); err != nil {
		return false, err
	}
	committed, err := earlier.commit(ctx, s.(*session))
	for i := 0; i < len(earlier.Tables) && committed && err == nil; i++ {
		err = earlier.Tables[i].swap(ctx, s.(*session))
	}
	return committed && err == nil, err
}

// commit commits the transaction, or finds out how it has ended.
func (t ticket) commit(ctx context.Context, s *session) (bool, error) {
	err := sqldb.ExecAll(ctx, s, "XA COMMIT "+t.XID)
	switch {
	case err == nil || is(err, xaRolledBack): // MariaDB's answer for one that changed nothing
		return true, nil
	case !is(err, unknownXID):
		return false, err
	}
	taken, err := s.isTaken(ctx, t.XID)
	if taken {
		err = components.Passing(errStillOpen)
	}
	if err != nil {
		return false, err
	}
	return t.wasCommitted(ctx, s)
}

// wasCommitted is for a transaction that has ended. It was committed if the server has rolled back none since.
func (t ticket) wasCommitted(ctx context.Context, s *session) (bool, error) {
	now, err := s.countRollbacks(ctx)
	if err != nil {
		return false, err
	}
	const rounding = 1
	sameLife := s.server == t.Server && max(now.Started-t.Rollbacks.Started, t.Rollbacks.Started-now.Started) <= rounding
	if sameLife && now.Count == t.Rollbacks.Count {
		return true, nil
	}
	if t.Witness.Query != "" {
		found, err := sqldb.List(ctx, s, t.Witness.limited(ctx))
		isRenamed := is(err, noSuchTable) && slices.ContainsFunc(t.Tables, func(r renaming) bool { return r.Written != r.Final })
		switch {
		case isRenamed:
			return true, nil
		case inClass(err, "42") || is(err, outOfTime...): // the table or a column is gone, may not be read, or is too large
		case err != nil:
			return false, err
		case t.Witness.IsNew || found == nil:
			return found != nil, nil
		}
	}
	// What is left is a restart, after which there is no sign of a rollback and the row, if any, is there.
	if s.server == t.Server && !sameLife && now.Count == 0 {
		return true, nil
	}
	return false, sqldb.ErrCannotTell
}
