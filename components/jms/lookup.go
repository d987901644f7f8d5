package jms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// lookupLife is how long the result of a lookup is trusted. Each costs a connection, and a line in the broker's log.
const lookupLife = time.Minute

// queueLookups finds out which of RabbitMQ's queues exist, since it confirms and discards messages for the others.
// It never creates one under /amq/queue/, and one under /queue/ only once for each connection.
type queueLookups struct {
	connection *Connection
	log        *slog.Logger
	warn       sync.Once

	mu      sync.Mutex // held during a lookup, so that executors do not repeat it
	exists  map[string]bool
	expires time.Time
	// written is the queue that the job names, once it has had messages.
	written string
	// deleted stays set once that queue was found missing, since a later attempt would create it again.
	deleted error
}

// sift removes the messages whose queue is missing, and rejects their rows.
// If the job names the queue, and not a row, it returns an error instead.
func (q *queueLookups) sift(ctx context.Context, d *delivery, freshConn bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	expired := time.Now().After(q.expires)
	// A fresh connection would create a deleted queue again, and so hide what the others have lost.
	if expired || freshConn || q.deleted != nil {
		if err := q.checkWritten(ctx); err != nil {
			return err
		}
	}
	if expired {
		q.exists, q.expires = map[string]bool{}, time.Now().Add(lookupLife)
	}
	for _, m := range d.box.Window(outbox.Limit{}) {
		name, outside := outsideQueue(m)
		if _, known := q.exists[string(name)]; outside && !known {
			if err := q.lookUp(ctx, string(name)); err != nil {
				return err
			}
		}
		if !outside || q.exists[string(name)] {
			continue
		}
		err := fmt.Errorf("RabbitMQ has no queue %s, and would discard messages for it; "+
			"create it, or send to /queue/ and have it created", schema.Quote(name))
		if !d.sink.rowsChooseDestination() {
			return err
		}
		d.box.Reject(m, err)
	}
	return nil
}

func outsideQueue(m *message) (name []byte, outside bool) {
	return bytes.CutPrefix(m.Meta.Destination, []byte(stomp.OutsideQueue))
}

// noteWritten is told of a confirmed message to the job's one destination.
func (q *queueLookups) noteWritten(m *message) {
	name, isQueue := outsideQueue(m)
	if !isQueue {
		name, isQueue = bytes.CutPrefix(name, []byte(mq.QueuePath))
	}
	if isQueue {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.written = string(name)
	}
}

// checkWritten fails if the queue has been deleted under the job. The caller holds the lock.
func (q *queueLookups) checkWritten(ctx context.Context) error {
	name := q.written
	if name == "" || q.deleted != nil {
		return q.deleted
	}
	if err := q.lookUp(ctx, name); err != nil || q.exists[name] {
		return err
	}
	q.deleted = fmt.Errorf("the queue %q was deleted while the job was sending to it, and RabbitMQ has discarded what was sent since; "+
		"see that it exists, and send those rows again", name)
	return q.deleted
}

// finish is the last check of a run. A broker that has gone away after confirming everything is no fault.
func (q *queueLookups) finish(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.written == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, q.connection.ResponseTimeout)
	defer cancel()
	if err := q.checkWritten(ctx); !components.IsPassing(err) {
		return err
	}
	return nil
}

func (q *queueLookups) lookUp(ctx context.Context, name string) error {
	conn, err := q.connection.connect(ctx, "")
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.(*stomp.Conn).FindQueue(ctx, name)
	switch {
	case errors.Is(err, stomp.ErrCannotLookUp):
		q.warn.Do(func() {
			q.log.Warn("RabbitMQ discards messages for a missing queue, and looking one up needs the configure permission",
				"queue", name)
		})
	case err != nil && !errors.Is(err, stomp.ErrNoQueue):
		return classify(fmt.Errorf("looking up the queue %q: %w", name, err))
	}
	q.exists[name] = !errors.Is(err, stomp.ErrNoQueue)
	return nil
}
