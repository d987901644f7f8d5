package sqldb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/internal/codec"
)

// In a table that refers to itself, a row may refer to a later one. Such rows are tried again. PostgreSQL checks a
// foreign key at the end of a statement, so there they go in one statement with those that they refer to, and without any bad row.

// writeAll is write for rows after which none will come that they could refer to.
func (w *writer) writeAll(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) error {
	if !w.output.table.RefersToItself {
		return w.write(ctx, encoded, rows, refuse)
	}
	left, err := w.writeLinked(ctx, encoded, rows, refuse)
	if err != nil || len(left) == 0 {
		return err
	}
	return w.write(ctx, encoded, left, refuse)
}

// writeLinked writes all the rows that it can, and returns those that are left because they refer to a missing one.
// For a mode with keys it also returns the rows after them, which must be written again if the last row of a key is to win.
func (w *writer) writeLinked(ctx context.Context, encoded *codec.Messages, rows []int, refuse refuser) ([]int, error) {
	refused, orphans := map[int]bool{}, map[int]bool{}
	for attempt, before := rows, len(rows)+1; ; {
		var waiting []int
		err := w.write(ctx, encoded, attempt, func(row int, reason error) error {
			if refusal, _ := errors.AsType[Refusal](reason); refusal.Waits {
				waiting = append(waiting, row)
				return nil
			}
			refused[row] = true
			return refuse(row, reason)
		})
		for row := range orphans {
			waiting = append(waiting, row)
		}
		if err != nil || len(waiting) == 0 {
			return nil, err
		}
		slices.Sort(waiting)
		left := waiting
		if w.output.destination.Keyed() {
			left = slices.DeleteFunc(slices.Clone(rows), func(row int) bool { return row < waiting[0] || refused[row] })
		}
		if len(waiting) >= before || len(waiting) == len(orphans) {
			return left, nil
		}
		before = len(waiting)
		if finder, ok := w.Writer.(OrphanFinder); ok {
			orphans, err = finder.FindOrphans(ctx, encoded, waiting)
			if err != nil {
				return nil, err
			}
		}
		attempt = slices.DeleteFunc(left, func(row int) bool { return orphans[row] })
	}
}

// heldRows joins the batches of a run that ends, with what a reject needs to say about each row.
type heldRows struct {
	encoded      codec.Messages
	numbers      []int // in the spool
	places, data [][]byte
	// size is about the bytes that all this takes, and carried is how many of them an attempt to write has left over.
	size, carried int64
}

func (h *heldRows) add(target Target, number int, encoded, place, data []byte) {
	const overhead = 80
	row := len(h.numbers)
	h.encoded.Data = target.AppendRenumbered(h.encoded.Data, encoded, row)
	h.encoded.End(row)
	h.numbers, h.places, h.data = append(h.numbers, number), append(h.places, bytes.Clone(place)), append(h.data, bytes.Clone(data))
	h.size += int64(overhead + len(encoded) + len(place) + len(data))
}

func (t *tableLoad) refuseHeld(row int, reason error) error {
	return t.refuse(t.held.numbers[row], t.held.places[row], t.held.data[row], reason)
}

// relieve writes the held rows once they are many, and keeps those that wait for a later one.
func (t *tableLoad) relieve(ctx context.Context) error {
	o, held := t.output, &t.held
	if held.size < held.carried+min(o.memory/4, 32<<20) {
		return nil
	}
	left, err := t.writer.writeLinked(ctx, &held.encoded, allRows(&held.encoded), t.refuseHeld)
	if err != nil {
		return err
	}
	var kept heldRows
	for _, row := range left {
		kept.add(o.target, held.numbers[row], held.encoded.At(row), held.places[row], held.data[row])
	}
	kept.carried = kept.size
	t.held = kept
	if kept.size > o.memory {
		return fmt.Errorf("more rows than memory allows wait for one that table %s does not have yet, the first being %s; "+
			"sort the rows so that those referred to come first, or raise memory", o.table.Name, kept.places[0])
	}
	return nil
}
