package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
)

// writer writes batches to one table in one transaction.
type writer struct {
	*transaction
	output *Output
	used   bool
}

// refuser is told of a row that the table does not take. Its error ends the writing.
type refuser func(row int, reason error) error

// fanOut is into how many parts rows are split when the table refuses them. A row is then sent
// at most four or five times, and even a batch of only bad rows takes little over a statement for each.
const fanOut = 16

// write sends the given rows in order, and calls refuse for each that the table does not take.
func (w *writer) write(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) error {
	err := w.send(ctx, encoded, rows)
	refusal, ok := errors.AsType[serverError](err)
	if !ok || components.IsPassing(err) || !refusal.blamesRow() || len(rows) == 0 {
		return err
	}
	if err := w.blameSequence(ctx, refusal); err != nil {
		return err
	}
	if len(rows) == 1 {
		return refuse(rows[0], w.explain(refusal))
	}
	for part := range slices.Chunk(rows, (len(rows)+fanOut-1)/fanOut) {
		if err := w.write(ctx, encoded, part, refuse); err != nil {
			return err
		}
	}
	return nil
}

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
	columns := w.output.facts.columns
	if i, err := strconv.Atoi(number); isOurs && err == nil && i >= 0 && i < len(columns) {
		return fmt.Errorf("column %q: the value would be rounded or cut short to fit %s", columns[i].name, columns[i].declaration)
	}
	return refusal
}

func (w *writer) send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	statements := w.output.statements.write
	if w.used {
		statements = w.output.statements.reset + statements
	}
	err := w.copyIn(ctx, statements, encoded, rows)
	w.used = w.used || err == nil
	return err
}

// timedRows is how many rows must be taken within each response_timeout.
const timedRows = 1 << 16

// copyIn runs statements of which one is a COPY of the rows.
func (w *writer) copyIn(ctx context.Context, statements string, encoded *codec.Messages, rows []int) error {
	header, trailer := w.output.encoder.frame()
	data := net.Buffers{[]byte(header)}
	for i, row := range rows {
		if message := encoded.At(row); i > 0 && row == rows[i-1]+1 {
			last := &data[len(data)-1]
			*last = (*last)[:len(*last)+len(message)]
		} else {
			data = append(data, message)
		}
	}
	data = append(data, []byte(trailer))
	ctx, cancel := context.WithTimeout(ctx, w.timeout*time.Duration(1+len(rows)/timedRows))
	defer cancel()
	_, err := w.session.pg.CopyFrom(ctx, &data, guarded(statements))
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the server did not take a batch within %s (response_timeout): %w", w.timeout, err)
	}
	return classify(err)
}

func allRows(encoded *codec.Messages) []int {
	rows := make([]int, len(encoded.Ends))
	for i := range rows {
		rows[i] = i
	}
	return rows
}
