package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
)

// Log is the state.Log of one run of a partition. Each entry must follow the run's
// own last, so a former leader is fenced by the first entry of the next.
type Log struct {
	cluster.Store
	Partition int
	Log       *slog.Logger
	// Running ends when the run fails, and Reading when it is stopped too. Retry repeats an attempt after a passing fault.
	Running, Reading context.Context
	Retry            func(ctx context.Context, attempt func() error) error

	// stored is where the log ended before this run, and last is where it ends now.
	stored, last uint64
}

func (l *Log) name() string { return strconv.Itoa(l.Partition) }

// Find looks for the end of the log, and fences nobody. An Append then fails if a run has written since.
func (l *Log) Find() (err error) {
	l.stored, _, err = l.Last(l.Reading, l.name())
	l.last = l.stored
	return err
}

// Fence shuts out the former leader. Only then is the state that it left complete.
func (l *Log) Fence(runID string) error {
	return l.Retry(l.Reading, func() error {
		for {
			err := l.Find()
			if err == nil {
				l.last, err = l.Store.Append(l.Reading, l.name(), l.stored, []byte("claim-"+runID+"\n"))
			}
			if !errors.Is(err, cluster.ErrFenced) {
				return err
			}
		}
	})
}

// Append implements state.Log.
func (l *Log) Append(entry []byte) (uint64, error) {
	// Rows that were confirmed before the run failed are still recorded, or they would be repeated.
	ctx := context.WithoutCancel(l.Running)
	err := l.Retry(l.Running, func() error {
		sequence, err := l.Store.Append(ctx, l.name(), l.last, entry)
		if errors.Is(err, cluster.ErrFenced) {
			var found []byte
			sequence, found, err = l.Last(ctx, l.name())
			switch {
			case err != nil:
			case sequence <= l.last:
				err = components.Passing(fmt.Errorf("%s has not caught up", l.Store))
			case !bytes.Equal(found, entry): // else an attempt that got no answer had been stored
				err = ErrTakenOver
			}
		}
		if err == nil {
			l.last = sequence
		}
		return err
	})
	return l.last, err
}

// Read implements state.Log.
func (l *Log) Read(visit func(uint64, []byte) error) error {
	if l.stored == 0 {
		return nil
	}
	after := uint64(0)
	return l.Retry(l.Reading, func() error {
		return l.Store.Read(l.Reading, l.name(), after, l.stored, func(sequence uint64, entry []byte) error {
			after = sequence
			return visit(sequence, entry)
		})
	})
}

// Trim implements state.Log.
func (l *Log) Trim(before uint64) {
	if err := l.Store.Trim(l.Running, l.name(), before); err != nil && l.Running.Err() == nil {
		l.Log.Warn("old state stays until the next checkpoint", "error", err)
	}
}
