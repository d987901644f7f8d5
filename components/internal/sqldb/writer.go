package sqldb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
)

// writer writes batches to one table in one transaction.
type writer struct {
	Writer
	in      Transaction
	session Session
	output  *Output
}

func (o *Output) newWriter(ctx context.Context, in Transaction, session Session) (*writer, error) {
	w, err := o.target.NewWriter(ctx, in)
	return &writer{Writer: w, in: in, session: session, output: o}, err
}

// refuser is told of a row that the table does not take. Its error ends the writing.
type refuser func(row int, reason error) error

// fanOut is into how many parts rows are split when the table refuses them. A row is then sent
// at most four or five times, and even a batch of only bad rows takes little over a statement for each.
const fanOut = 16

// write sends the given rows in order, and calls refuse for each that the table does not take.
func (w *writer) write(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) error {
	err := w.send(ctx, encoded, rows)
	if err == nil || components.IsPassing(err) || len(rows) == 0 {
		return err
	}
	err = w.Blame(ctx, err)
	refusal, ok := errors.AsType[Refusal](err)
	if !ok {
		return err
	}
	if len(rows) == 1 {
		return refuse(rows[0], refusal)
	}
	for part := range slices.Chunk(rows, (len(rows)+fanOut-1)/fanOut) {
		if err := w.write(ctx, encoded, part, refuse); err != nil {
			return err
		}
	}
	return nil
}

var errNoSuchKey = errors.New("the table has no row with these keys; to add it, use mode: upsert")

// send writes all of the rows or none.
func (w *writer) send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	merge := w.output.merge
	if err := w.Send(ctx, encoded, rows); err != nil || w.output.table.Staged == "" {
		return err
	}
	if merge.missing != "" {
		found, err := List(ctx, w.session, SQL(merge.missing))
		if err != nil {
			return err
		}
		if found != nil && merge.add == nil {
			return Refusal{Reason: errNoSuchKey}
		}
		if found != nil {
			merge.write = slices.Concat(merge.write, merge.add)
		}
	}
	err := w.in.Exec(ctx, merge.write...)
	if err != nil && !components.IsPassing(err) && len(rows) == 1 && w.output.Mode == Upsert {
		// Another session may have added the key between the update and the insert.
		if _, isRefused := errors.AsType[Refusal](w.Blame(ctx, err)); isRefused {
			return w.in.Exec(ctx, merge.write...)
		}
	}
	return err
}

// timedRows is how many rows must be taken within each response_timeout.
const timedRows = 1 << 16

// Timed limits the sending of a batch.
func Timed(ctx context.Context, timeout time.Duration, rows int, send func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout*time.Duration(1+rows/timedRows))
	defer cancel()
	err := send(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return components.Passing(fmt.Errorf("the server did not take a batch within %s (response_timeout): %w", timeout, err))
	}
	return err
}

// Join returns the bytes of some encoded rows, without copying them.
func Join(encoded *codec.Messages, rows []int) (data net.Buffers) {
	for i, row := range rows {
		if message := encoded.At(row); i > 0 && row == rows[i-1]+1 {
			last := &data[len(data)-1]
			*last = (*last)[:len(*last)+len(message)]
		} else {
			data = append(data, message)
		}
	}
	return data
}

func allRows(encoded *codec.Messages) []int {
	rows := make([]int, len(encoded.Ends))
	for i := range rows {
		rows[i] = i
	}
	return rows
}
