package components

import (
	"context"
	"errors"
	"io"
	"log/slog"
)

// Run is what the executor offers one component or connection while the job runs.
// Its functions are safe for concurrent use.
type Run struct {
	// ID differs for every run. It sorts by time and is safe in a file name.
	ID        string
	Executors int
	Log       *slog.Logger
	// Saved is what a [Saver] stored in the last checkpoint.
	Saved []byte
	// Checkpoints says that Save is called throughout the run, and that after a crash the
	// rows committed since the saved value come again. A sink may then cut back to it.
	Checkpoints bool
	// Superseded says that another copy of the job has done this work since Saved was stored,
	// so a sink must cut back nothing that the other could have added to.
	Superseded bool
	// RejectsFail says that the first reject fails the run, so there is no use in looking for more.
	RejectsFail bool

	// Dir creates and returns a private folder for this component, which outlasts the run.
	Dir func() (string, error)
	// Epoch returns a short token that stays the same until a run of the job succeeds.
	// With [RowIDs] it tells a repeat after a crash from the same input sent again on purpose.
	Epoch func() (string, error)
	// Borrow lends use a pooled connection of the component, and fails if that has none. An error destroys the connection.
	Borrow func(ctx context.Context, use func(conn Conn) error) error
	// Hold is Borrow for a connection that is kept over many batches, until release is called with any error
	// that it gave. With spare it does not wait, and fails unless the pool has room for another borrower.
	Hold func(ctx context.Context, spare bool) (conn Conn, release func(error), err error)
	// Share returns the run's one value for a key, such as an embedded server, and calls
	// start with a private folder if there is none yet. It is closed when the run ends.
	Share func(key string, start func(dir string) (io.Closer, error)) (io.Closer, error)
	// Dropped counts messages that the transport lost, which changes the exit code.
	// Where their number is unknown, as for a gap in a connection, count one.
	Dropped func(messages int64, reason string)
	// Expect says how many bytes or rows a source will read in all, for showing progress. Zero means unknown.
	Expect func(bytes, rows int64)
	// Lag says how many messages are waiting at the broker.
	Lag func(messages int64)
}

type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// Passing marks a fault that may go away by itself, such as a lost connection. Nil stays nil.
func Passing(err error) error {
	if err == nil {
		return nil
	}
	return passingError{err}
}

// IsPassing reports whether a retry can help.
func IsPassing(err error) bool { return errors.As(err, new(passingError)) }
