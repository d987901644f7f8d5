package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
)

// Outputs behind a member of a group write in transactions that also commit to that group, so the broker refuses the rows of a
// copy that has been replaced. The committed offset is only as far as all sinks have come. How much further each output is
// goes into the offset's metadata, as a mark, and whoever reads those records again leaves the marked rows out.
//
// A transaction ends with each batch, unless these outputs are all that lies behind the input. Then nothing else remembers
// a row, so a transaction can span many batches, and if it fails the input reads them again.

// mark says that an output has committed the rows of all records before an offset, and the first rows of the one there.
type mark struct {
	Offset int64 `json:"offset"`
	Rows   int   `json:"rows"`
}

// relay is the transactions of one session. The session's lock committing guards it.
type relay struct {
	producer *producer
	// proven says that the last transaction was committed. Until one is, each batch waits for its own, which the executor retries.
	proven bool
	// confirmed says that the open transaction has rows which the executor takes for written.
	confirmed bool
	// marksInDoubt says that a transaction has failed, or only seemed to, so that the group must be asked for the marks.
	marksInDoubt bool
}

// newRelay returns nil if no output writes in the input's transactions.
func newRelay(in *Input, id string) *relay {
	outputs := slices.DeleteFunc(slices.Clone(in.outputs), func(o *Output) bool { return !o.relays() })
	if len(outputs) == 0 {
		return nil
	}
	return &relay{producer: newProducer(in.Connection, id, outputs...)}
}

// defersCommits reports whether a transaction may span batches. Reading some again would miscount stop.rows.
func (in *Input) defersCommits() bool {
	return !in.otherSinks && len(in.outputs) > 0 && (in.Stop == nil || in.Stop.Rows == 0) &&
		!slices.ContainsFunc(in.outputs, func(o *Output) bool { return !o.relays() })
}

// transact makes an attempt with the producer, and gives up the open transaction if that fails.
func (s *session) transact(ctx context.Context, attempt func(context.Context) error) error {
	err := s.relay.producer.attempt(ctx, attempt)
	if err != nil {
		s.abort(err)
	}
	return err
}

// abort gives up the open transaction. If it had confirmed rows, the session ends, and the next begins before them.
func (s *session) abort(cause error) {
	r := s.relay
	r.producer.drop()
	r.proven, r.marksInDoubt = false, true
	if !r.confirmed {
		return
	}
	r.confirmed = false
	s.in.positions.rewound.Store(true)
	s.fail(cause)
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for _, p := range s.in.positions.all {
		p.tenure, p.done = released, p.committed
	}
}

// resolveDoubt replaces the marks by the group's, after a transaction that failed.
func (s *session) resolveDoubt(ctx context.Context) error {
	if s.relay == nil || !s.relay.marksInDoubt {
		return nil
	}
	group, err := s.fetchOffsets(ctx)
	if err != nil {
		return err
	}
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for id, p := range s.in.positions.all {
		clear(p.sent)
		if found := group[id]; found != nil && found.Lineage == p.lineage && p.sent != nil {
			maps.Copy(p.sent, found.Sent)
		}
	}
	s.relay.marksInDoubt = false
	return nil
}

func (s *session) commitTransaction(ctx context.Context) error {
	r := s.relay
	if err := r.producer.flush(ctx); err != nil {
		return err
	}
	err := s.commitChanged(func(offsets []kadm.Offset) error { return r.producer.commit(ctx, s.in.Group, s.generation, offsets) })
	if err == nil {
		r.proven, r.confirmed = true, false
	}
	return err
}

// send writes the rows of a staged batch that its output has not committed before, and counts the others.
func (c *chunk) send(ctx context.Context, batch *staged) (repeats int, err error) {
	s := c.session
	s.committing.Lock()
	defer s.committing.Unlock()
	if err := s.in.Connection.ask(ctx, s.resolveDoubt); err != nil {
		return 0, err
	}
	fresh, err := c.markRows(batch)
	if err != nil {
		return 0, err
	}
	var records []kgo.Record
	if fresh == nil {
		records = batch.records()
	} else {
		records, repeats = batch.recordsOf(fresh)
	}
	if len(records) == 0 {
		return repeats, nil
	}
	deferred := s.relay.proven && s.in.defersCommits()
	err = s.transact(ctx, func(ctx context.Context) error {
		if err := s.relay.producer.produce(ctx, records); err != nil || deferred {
			return err
		}
		return s.commitTransaction(ctx)
	})
	if err == nil && deferred {
		s.relay.confirmed = true
		s.due.Send()
	}
	return repeats, err
}

var errInDoubt = components.Passing(errors.New("the group has dropped this copy of the job, which is joining it again"))

// markRows moves an output's marks past the batch, and returns the rows that they had not passed, or nil for all.
// The rows of a partition that has gone to another copy are left to that.
func (c *chunk) markRows(s *staged) (fresh []int32, err error) {
	session, batch, name := c.session, s.Batch, s.output.name
	session.in.positions.mu.Lock()
	defer session.in.positions.mu.Unlock()
	if slices.ContainsFunc(c.runs, func(r run) bool { return r.partition.tenure == inDoubt }) {
		if fault := context.Cause(session.healthy); fault != nil && !components.IsPassing(fault) {
			return nil, fault
		}
		return nil, errInDoubt
	}
	row, unit, earlier := 0, batch.Earlier.Unit, batch.Earlier.Rows
	for _, run := range c.runs {
		p := run.partition
		sent := p.sent[name]
		if sent.Offset < p.acked.At {
			sent = mark{Offset: p.acked.At}
		}
		reached := sent
		for ; row < batch.Len() && batch.Unit(row) < run.end; row++ {
			if batch.Unit(row) != unit {
				unit, earlier = batch.Unit(row), 0
			}
			earlier++
			at := c.records[unit].Offset
			switch isFresh := p.tenure == held && (at > sent.Offset || at == sent.Offset && earlier > sent.Rows); {
			case isFresh:
				reached = mark{at, earlier}
				if fresh != nil {
					fresh = append(fresh, int32(row))
				}
			case fresh == nil:
				fresh = make([]int32, row, batch.Len())
				for i := range fresh {
					fresh[i] = int32(i)
				}
			}
		}
		if reached != sent {
			p.sent[name], p.changed = reached, true
		}
	}
	return fresh, nil
}
