package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/internal/codec"
)

// writer is the [sqldb.Writer] of one table in one transaction.
type writer struct {
	*transaction
	target *target
	used   bool
	// written counts the rows that the table took.
	written int
}

func (w *writer) Blame(ctx context.Context, err error) error {
	refusal, ok := errors.AsType[serverError](err)
	if ok && refusal.is("42P10") && w.target.Mode == sqldb.Upsert {
		return w.target.NoUniqueKey(w.target.table)
	}
	if !ok || !refusal.blamesRow() {
		return err
	}
	if err := w.blameSequence(ctx, refusal); err != nil {
		return err
	}
	isBroken := func(r selfReference) bool { return r.constraint == refusal.ConstraintName }
	waits := refusal.is("23503") && slices.ContainsFunc(w.target.facts.selfReferences, isBroken)
	return sqldb.Refusal{Reason: w.explain(refusal), Waits: waits, Duplicate: refusal.is("23505")}
}

func (w *writer) Finish(ctx context.Context) error { return w.exec(ctx, w.target.statements.finish) }

// blamesRow tells a fault of some row from one of the table, the user or the server, which would make rejects of good rows.
// The statement itself is sound, since it was tried on no rows.
func (e serverError) blamesRow() bool {
	switch {
	case e.is("2200H", "53", "57", "58", "XX001", "XX002"): // an exhausted sequence, a full disk, a time limit, damage
		return false
	case e.Routine == "exec_stmt_raise": // a trigger's own exception, whatever its code
		return true
	case e.is("42501"): // row security, but not a missing right
		return e.Routine == "ExecWithCheckOptions"
	}
	// Two rows of one key, bad data, a constraint, a view's check, a value too large for an index, the errors of other procedural
	// languages and of PL/pgSQL, and the codes with which types such as ltree, hstore and geometry refuse a text.
	// The last are the names that a column such as a regclass does not know.
	return e.is("21000", "22", "23", "44", "54000", "38000", "P0", "42601", "42622", "XX000") ||
		e.is("42", "3F000") && strings.HasPrefix(e.Where, "COPY ")
}

// explain words the failure of a staging table's check, which the user never made.
func (w *writer) explain(refusal serverError) error {
	number, isOurs := strings.CutPrefix(refusal.ConstraintName, exactPrefix)
	columns := w.target.facts.columns
	if i, err := strconv.Atoi(number); isOurs && err == nil && i >= 0 && i < len(columns) {
		return fmt.Errorf("column %q: the value would be rounded or cut short to fit %s", columns[i].name, columns[i].declaration)
	}
	return refusal
}

func (w *writer) Send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	statements := w.target.statements.write
	if w.used {
		statements = w.target.statements.reset + statements
	}
	err := w.copyIn(ctx, statements, encoded, rows)
	if err == nil {
		w.used, w.written = true, w.written+len(rows)
	}
	return err
}

// copyIn runs statements of which one is a COPY of the rows.
func (w *writer) copyIn(ctx context.Context, statements string, encoded *codec.Messages, rows []int) error {
	header, trailer := w.target.encoder.frame()
	data := slices.Concat(net.Buffers{[]byte(header)}, sqldb.Join(encoded, rows), net.Buffers{[]byte(trailer)})
	return sqldb.Timed(ctx, w.timeout, len(rows), func(ctx context.Context) error {
		_, err := w.session.pg.CopyFrom(ctx, &data, guarded(statements))
		return classify(err)
	})
}
